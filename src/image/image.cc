#include "image/image.h"

#include <algorithm>

#include "base/error.h"
#include "base/sha256.h"
#include "image/resize.h"
#include "image/settings.h"

namespace moraine {
namespace {

Digest digest_of(const Bitmap& bitmap) {
  return Sha256().add(std::span(&bitmap.size, 1)).add(bitmap.rgb).finish();
}

// What each byte becomes, by channel.
using Levels = std::array<std::array<float, 256>, kNumChannels>;

Levels levels_of(const ImageSettings& settings) {
  Levels levels;
  for (int channel = 0; channel < kNumChannels; ++channel) {
    for (int byte = 0; byte < 256; ++byte) {
      levels[channel][byte] = (byte * settings.gain - settings.mean[channel]) / settings.deviation[channel];
    }
  }
  return levels;
}

void write_patch(const Bitmap& bitmap, const ImageSettings& settings, const Levels& levels, int row,
                 int column, float* out) {
  const int side = settings.patch_size;
  for (int channel = 0; channel < kNumChannels; ++channel) {
    const float* frame = out;
    for (int y = 0; y < side; ++y) {
      const uint8_t* in = bitmap.row(row * side + y) + column * side * kNumChannels + channel;
      for (int x = 0; x < side; ++x) *out++ = levels[channel][in[x * kNumChannels]];
    }
    // An image is a video that stands still.
    for (int time = 1; time < settings.temporal_patch_size; ++time) {
      out = std::copy_n(frame, side * side, out);
    }
  }
}

}  // namespace

Image make_image(Bitmap bitmap, const ImageSettings& settings) {
  const PixelSize size = settings.fit(bitmap.size);
  Image image{
      .bitmap = resize_bicubic(std::move(bitmap), size),
      .grid = {.rows = size.height / settings.patch_size, .columns = size.width / settings.patch_size},
      .num_tokens = settings.num_tokens(size),
  };
  image.digest = digest_of(image.bitmap);
  return image;
}

void write_patches(const Image& image, const ImageSettings& settings, std::span<float> rows) {
  if (std::ssize(rows) != int64_t{image.grid.num_patches()} * settings.patch_values()) {
    throw Error("{} values do not hold {} patches of {}", rows.size(), image.grid.num_patches(),
                settings.patch_values());
  }
  const Levels levels = levels_of(settings);
  const int merge = settings.merge_size;
  float* out = rows.data();
  for (int top = 0; top < image.grid.rows; top += merge) {
    for (int left = 0; left < image.grid.columns; left += merge) {
      for (int i = 0; i < merge * merge; ++i, out += settings.patch_values()) {
        write_patch(image.bitmap, settings, levels, top + i / merge, left + i % merge, out);
      }
    }
  }
}

}  // namespace moraine
