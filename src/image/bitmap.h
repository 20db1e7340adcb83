#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

namespace moraine {

inline constexpr int kNumChannels = 3;

// Before resizing and after. It admits the 64 megapixels of a phone's camera.
inline constexpr int64_t kMaxImagePixels = 1 << 26;

struct PixelSize {
  int width = 0;
  int height = 0;

  int64_t area() const { return int64_t{width} * height; }
  bool operator==(const PixelSize&) const = default;
};

// Red, green and blue, a byte each, row by row from the top.
struct Bitmap {
  PixelSize size;
  std::vector<uint8_t> rgb;

  Bitmap() = default;
  explicit Bitmap(PixelSize pixels) : size(pixels), rgb(pixels.area() * kNumChannels) {}

  size_t row_bytes() const { return static_cast<size_t>(size.width) * kNumChannels; }
  uint8_t* row(int y) { return rgb.data() + y * row_bytes(); }
  const uint8_t* row(int y) const { return rgb.data() + y * row_bytes(); }
};

// The steps, from one pixel to the next, are in bytes.
inline void copy_pixels(const uint8_t* from, ptrdiff_t from_step, uint8_t* to, ptrdiff_t to_step, int count) {
  for (int i = 0; i < count; ++i) std::memcpy(to + i * to_step, from + i * from_step, kNumChannels);
}

}  // namespace moraine
