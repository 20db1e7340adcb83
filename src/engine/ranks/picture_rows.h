#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <span>
#include <vector>

#include "engine/ranks/orders.h"
#include "engine/request.h"

// The front's side of pictures: where they stand in a batch, and which of them a group has encoded.
namespace moraine {

// The rotary position (time, height, width) of a token. A picture takes as many positions as its longer side
// has tokens, so the text after it falls behind its place in the sequence.
std::array<int, 3> rope_position(std::span<const PlacedPicture> pictures, int position);

// For the run that was last added to a batch: its rotary positions, and the picture rows of its tokens, which
// begin at `first_token` of the sequence.
void add_pictures(Batch& batch, const Request& request, int first_token);

// Mirrors the encoded pictures that a group's ranks hold, and decides for them.
class EncodedPictures {
 public:
  // As many as the largest picture that Qwen's settings give: 0.5 GiB for Qwen3-VL-2B.
  static constexpr int kDefaultTokens = 16384;

  explicit EncodedPictures(int64_t max_tokens) : max_tokens_(max_tokens) {}
  EncodedPictures() : EncodedPictures(kDefaultTokens) {}

  // Takes the pixels out of a batch where the ranks have no need of them. The pictures that were used longest
  // ago make room, but never one of this batch. Returns how many are left to encode.
  int prepare(Batch& batch);

 private:
  struct Entry {
    PictureDigest digest;
    int num_tokens;
  };

  int64_t max_tokens_;
  int64_t num_tokens_ = 0;
  std::list<Entry> entries_;  // the latest first
};

}  // namespace moraine
