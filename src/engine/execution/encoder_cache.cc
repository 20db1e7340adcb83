#include "engine/execution/encoder_cache.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace moraine {

EncoderCache::EncoderCache(Device& device, const VisionEncoder& encoder, const ImageSettings& settings,
                           int max_tokens)
    : model_(encoder),
      settings_(settings),
      max_tokens_(static_cast<int>(
          std::min<int64_t>(max_tokens, kMaxImagePixels / settings.block_side() / settings.block_side()))),
      encoder_(device, encoder, std::max(max_tokens_, 1) * encoder.patches_per_token()) {}

void EncoderCache::check(const Image& image) const {
  if (settings_.merge_size != model_.merge_size || settings_.patch_values() != model_.patch_values()) {
    throw Error("the patches of the checkpoint's image processor are not those that its encoder reads");
  }
  const PatchGrid& grid = image.grid;
  const PixelSize size = image.bitmap.size;
  if (image.num_tokens < 1 || image.num_tokens != settings_.num_tokens(size) ||
      size != PixelSize{grid.columns * settings_.patch_size, grid.rows * settings_.patch_size} ||
      grid.rows % settings_.merge_size != 0 || grid.columns % settings_.merge_size != 0) {
    throw Error("an image of {} x {} pixels was not cut into this model's patches", size.width, size.height);
  }
  if (image.num_tokens > max_tokens_) {
    throw Error(
        "an image takes {} tokens, and there is memory to encode {}; send a smaller one, or lower "
        "max_pixels",
        image.num_tokens, max_tokens_);
  }
}

void EncoderCache::keep_only(std::span<const Digest> digests) {
  if (digests.empty()) return;
  std::erase_if(encoded_, [&](const auto& entry) { return std::ranges::count(digests, entry.first) == 0; });
}

std::vector<float> EncoderCache::patches_of(const Image& image) const {
  std::vector<float> patches(int64_t{image.grid.num_patches()} * settings_.patch_values());
  write_patches(image, settings_, patches);
  return patches;
}

bool EncoderCache::encode(const EncodePart& part) {
  keep_only(part.kept_images);
  if (const auto& image = part.to_begin) {
    encoder_.begin(patches_of(*image), image->grid.rows, image->grid.columns);
  }
  std::optional<std::vector<float>> rows = encoder_.advance();
  if (!rows) return false;
  encoded_[part.digest] = *std::move(rows);
  return true;
}

Binding EncoderCache::embeddings_for(const WorkerInput& input) {
  keep_only(input.kept_images);
  const int64_t width = model_.row_width();
  rows_.clear();
  row_of_token_.assign(input.step.num_tokens(), -1);
  for (const auto& [digest, cells, first_row, image] : input.images) {
    if (image) encoded_[digest] = encoder_.encode(patches_of(*image), image->grid.rows, image->grid.columns);
    std::iota(&row_of_token_[first_row], &row_of_token_[first_row] + cells.size(), rows_.size() / width);
    const auto all = encoded_.at(digest).begin();
    rows_.insert(rows_.end(), all + cells.begin * width, all + cells.end * width);
  }
  return {ports::kImageEmbeds, RowsView::of(rows_, model_.row_width()), row_of_token_};
}

}  // namespace moraine
