#pragma once

#include <string_view>

#include "image/bitmap.h"

// PNG, JPEG, WebP and GIF files, known by their contents. A file of another kind, a corrupt one, or one with
// more than kMaxImagePixels is an Error.
namespace moraine {

// Reads the header alone. The size is as stored, which EXIF may turn.
PixelSize measure_image(std::string_view file);

// Upright, and on a background where it is transparent. Of an animation, the first frame.
Bitmap decode_image(std::string_view file);

}  // namespace moraine
