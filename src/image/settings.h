#pragma once

#include <array>
#include <optional>

#include "checkpoint/checkpoint.h"
#include "image/bitmap.h"

namespace moraine {

// Bounds on the area of a resized image, as far as they are given.
struct PixelRange {
  std::optional<int> min_pixels;
  std::optional<int> max_pixels;
};

// How images are prepared for a model. The defaults are those of transformers' Qwen2VLImageProcessor.
struct ImageSettings {
  int patch_size = 14;
  int merge_size = 2;  // a token stands for a square block of patches with this side
  int temporal_patch_size = 2;
  bool resizes = true;
  int min_pixels = 56 * 56;
  int max_pixels = 28 * 28 * 1280;

  // A byte becomes (byte * gain - mean) / deviation.
  float gain = 1;
  std::array<float, kNumChannels> mean = {0, 0, 0};
  std::array<float, kNumChannels> deviation = {1, 1, 1};

  int block_side() const { return patch_size * merge_size; }  // in pixels
  int patch_values() const { return kNumChannels * temporal_patch_size * patch_size * patch_size; }

  ImageSettings with(const PixelRange& range) const;

  // The size that an image is resized to: whole blocks, in much the same shape, with an area in the range.
  // Turning the image only turns the result. Throws an Error for one that cannot be made to fit.
  PixelSize fit(PixelSize size) const;

  int num_tokens(PixelSize fitted) const { return fitted.area() / block_side() / block_side(); }
};

// From an image processor's config.
ImageSettings read_image_settings(const Config& processor);

// From processor_config.json or preprocessor_config.json. Throws an Error if there is neither, or if their
// patches are not the encoder's.
ImageSettings read_image_settings(const Checkpoint& checkpoint);

// From vLLM's mm_processor_kwargs. Throws an Error for a key that would change an image in another way.
PixelRange read_processor_kwargs(const Config& kwargs);

}  // namespace moraine
