#pragma once

#include <array>
#include <cstdint>
#include <list>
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

 private:
  struct Entry {
    Digest digest;
    int num_tokens;
  };

  int64_t max_tokens_;
  int64_t num_tokens_ = 0;
  std::list<Entry> entries_;  // the latest first
};

}  // namespace moraine
