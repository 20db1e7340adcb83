#pragma once

#include "image/bitmap.h"

namespace moraine {

// With antialiasing. Every byte is the one that torchvision gives on a CPU.
Bitmap resize_bicubic(Bitmap bitmap, PixelSize size);

}  // namespace moraine
