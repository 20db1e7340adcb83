#include "image/settings.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/gguf/model.h"

namespace moraine {
namespace {

constexpr int kMaxAspectRatio = 200;
constexpr int kMaxPatchSide = 128;
constexpr int kBicubic = 3;  // in Pillow's numbering

using Colour = std::array<float, kNumChannels>;

std::optional<int> find_area(const Config& config, std::string_view key) {
  const std::optional<int> area = config.find<int>(key);
  if (area && *area < 1) config.reject(key, "must be at least 1");
  return area;
}

// The "edges" are areas too, and the older keys beside them win.
PixelRange read_pixel_range(const Config& config) {
  PixelRange range{find_area(config, "min_pixels"), find_area(config, "max_pixels")};
  const std::optional<Config> size = config.find<Config>("size");
  if (!size) return range;
  for (const std::string& key : size->keys()) {
    const bool is_min = key == "shortest_edge" || key == "min_pixels";
    if (!is_min && key != "longest_edge" && key != "max_pixels") {
      size->reject(key, "is not supported; give shortest_edge and longest_edge");
    }
    std::optional<int>& bound = is_min ? range.min_pixels : range.max_pixels;
    if (!bound) bound = find_area(*size, key);
  }
  return range;
}

Colour read_colour(const Config& config, const char* key, Colour colour) {
  if (!config.has(key)) return colour;
  const Json& values = config.json()[key];
  const bool is_list = values.is_array() && values.size() == kNumChannels;
  for (int channel = 0; channel < kNumChannels; ++channel) {
    const Json& value = is_list ? values[channel] : values;
    if (!value.is_number()) config.reject(key, "must be a number, or a list of three");
    colour[channel] = value.get<float>();
  }
  return colour;
}

// transformers scales the mean and the deviation in place of the pixels, and so rounds as this does.
void read_normalisation(const Config& config, ImageSettings& settings) {
  const double factor = config.get("do_rescale", true) ? config.get("rescale_factor", 1.0 / 255) : 1.0;
  if (factor <= 0) config.reject("rescale_factor", "must be greater than 0");
  if (!config.get("do_normalize", true)) {
    settings.gain = factor;
    return;
  }
  settings.mean = read_colour(config, "image_mean", {0.48145466F, 0.4578275F, 0.40821073F});
  settings.deviation = read_colour(config, "image_std", {0.26862954F, 0.26130258F, 0.27577711F});
  for (int channel = 0; channel < kNumChannels; ++channel) {
    settings.mean[channel] *= static_cast<float>(1 / factor);
    settings.deviation[channel] *= static_cast<float>(1 / factor);
    if (settings.deviation[channel] == 0) config.reject("image_std", "must not be 0");
  }
}

Config read_processor_config(const Checkpoint& checkpoint) {
  if (checkpoint.gguf) return checkpoint.gguf->image_processor.value();
  std::error_code ignored;
  if (const auto file = checkpoint.folder / "processor_config.json"; exists(file, ignored)) {
    if (std::optional<Config> nested = Config::read(file).find<Config>("image_processor")) return *nested;
  }
  if (const auto file = checkpoint.folder / "preprocessor_config.json"; exists(file, ignored)) {
    return Config::read(file);
  }
  throw Error("{} has no preprocessor_config.json; copy it from the original model", checkpoint.name);
}

// transformers' smart_resize, with its order of operations, since the roundings are sharp.
PixelSize smart_resize(PixelSize size, const ImageSettings& settings) {
  const double block = settings.block_side();
  const auto each_side = [size, block](auto num_blocks) {
    return PixelSize{static_cast<int>(num_blocks(size.width) * block),
                     static_cast<int>(num_blocks(size.height) * block)};
  };
  const PixelSize nearest = each_side([&](int side) { return std::nearbyint(side / block); });
  const double area = size.area();
  if (nearest.area() > settings.max_pixels) {
    const double shrink = std::sqrt(area / settings.max_pixels);
    return each_side([&](int side) { return std::max(1.0, std::floor(side / shrink / block)); });
  }
  if (nearest.area() < settings.min_pixels) {
    const double grow = std::sqrt(settings.min_pixels / area);
    return each_side([&](int side) { return std::ceil(side * grow / block); });
  }
  return nearest;
}

}  // namespace

ImageSettings ImageSettings::with(const PixelRange& range) const {
  ImageSettings changed = *this;
  changed.min_pixels = range.min_pixels.value_or(min_pixels);
  changed.max_pixels = range.max_pixels.value_or(max_pixels);
  return changed;
}

PixelSize ImageSettings::fit(PixelSize size) const {
  if (!resizes) {
    if (size.width % block_side() == 0 && size.height % block_side() == 0) return size;
    throw Error(
        "the image is {} x {} pixels, and this model does not resize; make each side a multiple of {}",
        size.width, size.height, block_side());
  }
  if (std::max(size.width, size.height) > int64_t{kMaxAspectRatio} * std::min(size.width, size.height)) {
    throw Error("the image is {} x {} pixels, and its aspect ratio may be at most {}; crop or pad it",
                size.width, size.height, kMaxAspectRatio);
  }
  const PixelSize fitted = smart_resize(size, *this);
  if (fitted.area() > kMaxImagePixels) {
    throw Error("the image would be resized to {} x {} pixels, and the limit is {}; lower {}", fitted.width,
                fitted.height, kMaxImagePixels, size.area() < min_pixels ? "min_pixels" : "max_pixels");
  }
  return fitted;
}

ImageSettings read_image_settings(const Config& processor) {
  // Qwen's has no cropping or padding, so the keys that are not read here do nothing in transformers either.
  if (!processor.get<std::string>("image_processor_type", "Qwen").starts_with("Qwen")) {
    processor.reject("image_processor_type", "is not supported; it must be Qwen2VLImageProcessor");
  }
  if (processor.get("resample", kBicubic) != kBicubic) processor.reject("resample", "must be 3, for bicubic");
  ImageSettings settings;
  settings.patch_size = processor.size("patch_size", settings.patch_size, kMaxPatchSide);
  settings.merge_size = processor.size("merge_size", settings.merge_size, kMaxPatchSide);
  settings.temporal_patch_size =
      processor.size("temporal_patch_size", settings.temporal_patch_size, kMaxPatchSide);
  settings.resizes = processor.get("do_resize", true);
  read_normalisation(processor, settings);
  return settings.with(read_pixel_range(processor));
}

ImageSettings read_image_settings(const Checkpoint& checkpoint) {
  const Config processor = read_processor_config(checkpoint);
  const ImageSettings settings = read_image_settings(processor);
  const auto encoder = checkpoint.config.get<Config>("vision_config");
  const auto require_same = [&](const char* key, int value, const char* encoder_key) {
    if (const int wanted = encoder.get(encoder_key, value); wanted != value) {
      processor.reject(key, fmt::format("is {}, but the encoder's {} is {}", value, encoder_key, wanted));
    }
  };
  require_same("patch_size", settings.patch_size, "patch_size");
  require_same("merge_size", settings.merge_size, "spatial_merge_size");
  require_same("temporal_patch_size", settings.temporal_patch_size, "temporal_patch_size");
  return settings;
}

PixelRange read_processor_kwargs(const Config& kwargs) {
  // The last three are about video.
  constexpr auto kKnown = std::to_array<std::string_view>(
      {"min_pixels", "max_pixels", "size", "fps", "num_frames", "do_sample_frames"});
  for (const std::string& key : kwargs.keys()) {
    if (std::ranges::count(kKnown, key) == 0) {
      kwargs.reject(key, "is not supported; use min_pixels or max_pixels");
    }
  }
  return read_pixel_range(kwargs);
}

}  // namespace moraine
