#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "image/bitmap.h"

namespace moraine {

struct ImageSettings;

struct PatchGrid {
  int rows = 0;
  int columns = 0;

  int num_patches() const { return rows * columns; }
  bool operator==(const PatchGrid&) const = default;
};

// SHA-256 of the size and the pixels.
using ImageDigest = std::array<uint8_t, 32>;

// An image at the size that the model reads.
struct Image {
  Bitmap bitmap;
  PatchGrid grid;
  int num_tokens = 0;  // one for each block of merged patches
  ImageDigest digest{};
};

// Resizes an upright image as the settings say.
Image make_image(Bitmap bitmap, const ImageSettings& settings);

// Fills `rows` with settings.patch_values() normalised values for each patch. Patches come block by block,
// and within a block row by row. The values of a patch are ordered by channel, time, y and x.
void write_patches(const Image& image, const ImageSettings& settings, std::span<float> rows);

}  // namespace moraine
