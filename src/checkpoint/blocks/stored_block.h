#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/floats.h"

// For those that decode blocks. A block's fields are not aligned.
namespace moraine::blocks {

template <typename T>
T field_at(const std::byte* stored, int offset) {
  T field;
  std::memcpy(&field, stored + offset, sizeof field);
  return field;
}

inline float half_at(const std::byte* stored, int offset) {
  return static_cast<float>(field_at<Float16>(stored, offset));
}

inline int byte_at(const std::byte* stored, int offset) { return static_cast<int>(stored[offset]); }

}  // namespace moraine::blocks
