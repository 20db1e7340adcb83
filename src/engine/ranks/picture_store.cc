#include "engine/ranks/picture_store.h"

#include <algorithm>

#include "base/error.h"

namespace moraine {

PictureStore::PictureStore(Device& device, const Model& model, const PictureSettings& settings,
                           int max_tokens)
    : settings_(settings),
      row_width_(model.picture_row_width),
      max_tokens_(static_cast<int>(
          std::min<int64_t>(max_tokens, kMaxPicturePixels / settings.block_side() / settings.block_side()))),
      encoder_(device, model, std::max(max_tokens_, 1) * settings.merge_size * settings.merge_size),
      settings_fit_encoder_(settings.merge_size == model.picture_merge_size &&
                            settings.patch_values() == encoder_.patch_values()) {}

void PictureStore::check(const Picture& picture) const {
  if (!settings_fit_encoder_) {
    throw Error("the patches of the checkpoint's image processor are not those that its encoder reads");
  }
  const PatchGrid& grid = picture.grid;
  const PixelSize size = picture.bitmap.size;
  if (picture.num_tokens < 1 || picture.num_tokens != settings_.num_tokens(size) ||
      size != PixelSize{grid.columns * settings_.patch_size, grid.rows * settings_.patch_size} ||
      grid.rows % settings_.merge_size != 0 || grid.columns % settings_.merge_size != 0) {
    throw Error("a picture of {} x {} pixels was not cut into this model's patches", size.width, size.height);
  }
  if (picture.num_tokens > max_tokens_) {
    throw Error(
        "a picture takes {} tokens, and there is memory to encode {}; send a smaller one, or lower "
        "max_pixels",
        picture.num_tokens, max_tokens_);
  }
}

std::span<const float* const> PictureStore::rows_for(const Batch& batch) {
  if (batch.pictures.empty()) return {};
  if (!batch.kept_pictures.empty()) {
    std::erase_if(encoded_, [&](const auto& entry) {
      return std::ranges::count(batch.kept_pictures, entry.first) == 0;
    });
  }
  rows_.assign(batch.num_tokens(), nullptr);
  for (const auto& [digest, cells, first_row, picture] : batch.pictures) {
    if (picture) {
      std::vector<float> patches(int64_t{picture->grid.num_patches()} * settings_.patch_values());
      write_patches(*picture, settings_, patches);
      encoded_[digest] = encoder_.encode(patches, picture->grid.rows, picture->grid.columns);
    }
    const float* features = encoded_.at(digest).data();
    for (int i = 0; i < cells.size(); ++i) rows_[first_row + i] = features + (cells.begin + i) * row_width_;
  }
  return rows_;
}

}  // namespace moraine
