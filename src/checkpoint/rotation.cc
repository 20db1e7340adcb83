#include "checkpoint/rotation.h"

#include <cstring>

namespace moraine {

// Every weight passes through here while loading, so it is written in vectors of four.
void rotate_blocks(std::span<float> values) {
  using Four [[gnu::vector_size(16)]] = float;
  constexpr int kFours = kRotationBlock / 4;
  for (; values.size() >= kRotationBlock; values = values.subspan(kRotationBlock)) {
    Four block[kFours];
    std::memcpy(block, values.data(), sizeof block);
#pragma GCC unroll 16
    for (Four& x : block) {
      x = Four{x[1], x[0], x[3], x[2]} + x * Four{1, -1, 1, -1};
      x = (Four{x[2], x[3], x[0], x[1]} + x * Four{1, 1, -1, -1}) * 0.125F;
    }
#pragma GCC unroll 4
    for (int distance = 1; distance < kFours; distance *= 2) {
#pragma GCC unroll 16
      for (int i = 0; i < kFours; ++i) {
        if ((i & distance) != 0) continue;
        const Four difference = block[i] - block[i + distance];
        block[i] += block[i + distance];
        block[i + distance] = difference;
      }
    }
    std::memcpy(values.data(), block, sizeof block);
  }
}

}  // namespace moraine
