#pragma once

#include <cstdint>

#include "image/bitmap.h"

namespace moraine {

// Lays red, green, blue and alpha on white, unless that would hide some of the image, such as white text.
// It is then black, or a grey if there is dark content too.
Bitmap on_background(const uint8_t* rgba, PixelSize size);

}  // namespace moraine
