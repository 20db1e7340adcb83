#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "engine/execution/worker_io.h"
#include "engine/request.h"

// The executor's side of images: where they stand in a step, and which of them a replica has encoded.
namespace moraine {

// The rotary position (time, height, width) of a token. An image takes as many positions as its longer side
// has tokens, so the text after it falls behind its place in the sequence.
std::array<int, 3> rope_position(std::span<const PlacedImage> images, int position);

// For the sequence that was last added to a step: its rotary positions, and the image rows of its tokens,
// which begin at `first_token` of the sequence.
void add_images(WorkerInput& input, const Request& request, int first_token);

// An image, under the name that a replica keeps its encoding by.
struct NamedImage {
  NamedImage(std::shared_ptr<const Image> image, const Request& request);

  std::shared_ptr<const Image> image;
  Digest digest;
};

// Mirrors the encoded images that a replica's ranks hold, and decides for them.
class EncoderCacheManager {
 public:
  // As many as the largest image that Qwen's settings give: 0.5 GiB for Qwen3-VL-2B.
  static constexpr int kDefaultTokens = 16384;

  explicit EncoderCacheManager(int64_t max_tokens) : max_tokens_(max_tokens) {}
  EncoderCacheManager() : EncoderCacheManager(kDefaultTokens) {}

  // Takes the pixels out of an input where the ranks have no need of them. The images that were used
  // longest ago make room, but never one of this input. Returns how many are left to encode.
  int prepare(WorkerInput& input);

  // The next part of the work on an image that they do not hold. None of `needed` makes room for it.
  EncodePart next_part(const NamedImage& wanted, std::span<const NamedImage> needed);

  // After the last part.
  void finish_encoding();

  bool holds(const Digest& digest) const;
  int64_t max_tokens() const { return max_tokens_; }

 private:
  struct Entry {
    Digest digest;
    int num_tokens;
  };

  // Returns those that stay.
  std::vector<Digest> make_room(int num_tokens, const std::function<bool(const Digest&)>& is_needed);

  int64_t max_tokens_;
  std::list<Entry> entries_;  // the latest first
  std::optional<Entry> under_way_;
};

}  // namespace moraine
