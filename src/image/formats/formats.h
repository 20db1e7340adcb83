#pragma once

#include <string>
#include <string_view>

#include "image/bitmap.h"

// One library for each format. Each function throws an Error with the library's complaint.
namespace moraine::formats {

struct Decoded {
  Bitmap bitmap;
  std::string exif;  // a TIFF structure, perhaps after kExifPrefix
};

inline constexpr std::string_view kExifPrefix("Exif\0\0", 6);

PixelSize measure_png(std::string_view file);
PixelSize measure_jpeg(std::string_view file);
PixelSize measure_webp(std::string_view file);
PixelSize measure_gif(std::string_view file);

// For files whose measure is within the limit.
Decoded decode_png(std::string_view file);
Decoded decode_jpeg(std::string_view file);
Decoded decode_webp(std::string_view file);
Decoded decode_gif(std::string_view file);

inline const uint8_t* bytes_of(std::string_view file) {
  return reinterpret_cast<const uint8_t*>(file.data());
}

}  // namespace moraine::formats
