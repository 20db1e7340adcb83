#pragma once

#include <cstdint>

namespace moraine {

// Rows that lie `stride` elements apart.
template <typename T>
struct Strided {
  T* data = nullptr;
  int64_t stride = 0;

  T* operator[](int row) const { return data + row * stride; }
  Strided from(int row) const { return {(*this)[row], stride}; }
  operator Strided<const T>() const { return {data, stride}; }
};

}  // namespace moraine
