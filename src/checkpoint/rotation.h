#pragma once

#include <span>

namespace moraine {

inline constexpr int kRotationBlock = 64;

// Puts each whole block of 64 values through the orthonormal Walsh-Hadamard transform, which is its own
// inverse; a shorter tail stays as it is. Rotating both inputs and weights keeps their product, and spreads
// an outlier over its block, where it no longer wastes the range of an integer.
void rotate_blocks(std::span<float> values);

}  // namespace moraine
