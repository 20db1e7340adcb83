#include "image/background.h"

#include <algorithm>
#include <array>

namespace moraine {
namespace {

// The best first.
constexpr std::array kBackgrounds = {255, 0, 128, 96, 160};

// A number for each background.
using ByBackground = std::array<int64_t, kBackgrounds.size()>;

int blended(int value, int alpha, int background) {
  return (value * alpha + background * (255 - alpha) + 127) / 255;
}

// The lightest less the darkest, in the tile that starts at a pixel. Tiles share their edges, so that every
// outline crosses one. All 0 if the background makes no difference.
ByBackground tile_contrasts(const uint8_t* rgba, PixelSize size, int left, int top, int side) {
  const auto each_pixel = [&](const auto& visit) {
    for (int y = top; y <= std::min(top + side, size.height - 1); ++y) {
      for (int x = left; x <= std::min(left + side, size.width - 1); ++x) {
        visit(rgba + (int64_t{y} * size.width + x) * 4);
      }
    }
  };
  const int first_alpha = rgba[(int64_t{top} * size.width + left) * 4 + 3];
  bool alpha_varies = false;
  each_pixel([&](const uint8_t* pixel) { alpha_varies |= pixel[3] != first_alpha; });
  ByBackground contrasts{};
  for (size_t i = 0; alpha_varies && i < kBackgrounds.size(); ++i) {
    int darkest = 255;
    int lightest = 0;
    each_pixel([&](const uint8_t* pixel) {
      const int luma = (77 * pixel[0] + 150 * pixel[1] + 29 * pixel[2]) >> 8;
      const int shown = blended(luma, pixel[3], kBackgrounds[i]);
      darkest = std::min(darkest, shown);
      lightest = std::max(lightest, shown);
    });
    contrasts[i] = lightest - darkest;
  }
  return contrasts;
}

// Goes by small tiles and not by the whole, so that a white caption counts beside a large dark drawing.
int choose_background(const uint8_t* rgba, PixelSize size) {
  constexpr int kTileSide = 8;
  constexpr int kVisibleShare = 3;  // a third of the contrast that a tile could have is enough
  constexpr int kNoise = 8;         // what lossy compression leaves in a clear area
  ByBackground losses{};
  int64_t total = 0;
  for (int top = 0; top < size.height; top += kTileSide) {
    for (int left = 0; left < size.width; left += kTileSide) {
      const ByBackground contrasts = tile_contrasts(rgba, size, left, top, kTileSide);
      const int64_t wanted = std::max<int64_t>(std::ranges::max(contrasts) - kNoise, 0);
      total += wanted;
      for (size_t i = 0; i < losses.size(); ++i) {
        losses[i] += std::max<int64_t>(wanted - kVisibleShare * contrasts[i], 0);
      }
    }
  }
  // Specks do not count: about a tile in a small image, and more in a large one.
  const int64_t bearable = std::ranges::min(losses) + std::clamp<int64_t>(255, total / 500, total / 16);
  return kBackgrounds[std::ranges::find_if(losses, [&](int64_t loss) { return loss <= bearable; }) -
                      losses.begin()];
}

}  // namespace

Bitmap on_background(const uint8_t* rgba, PixelSize size) {
  const int background = choose_background(rgba, size);
  Bitmap bitmap(size);
  uint8_t* out = bitmap.rgb.data();
  for (int64_t i = 0; i < size.area(); ++i, rgba += 4) {
    for (int channel = 0; channel < kNumChannels; ++channel) {
      *out++ = blended(rgba[channel], rgba[3], background);
    }
  }
  return bitmap;
}

}  // namespace moraine
