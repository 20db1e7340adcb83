#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "image/bitmap.h"

namespace moraine {

struct PictureSettings;

struct PatchGrid {
  int rows = 0;
  int columns = 0;

  int num_patches() const { return rows * columns; }
  bool operator==(const PatchGrid&) const = default;
};

// SHA-256 of the size and the pixels.
using PictureDigest = std::array<uint8_t, 32>;

// A picture at the size that the model reads.
struct Picture {
  Bitmap bitmap;
  PatchGrid grid;
  int num_tokens = 0;  // one for each block of merged patches
  PictureDigest digest{};
};

// Resizes an upright picture as the settings say.
Picture make_picture(Bitmap bitmap, const PictureSettings& settings);

// Fills `rows` with settings.patch_values() normalised values for each patch. Patches come block by block,
// and within a block row by row. The values of a patch are ordered by channel, time, y and x.
void write_patches(const Picture& picture, const PictureSettings& settings, std::span<float> rows);

}  // namespace moraine
