#include "engine/ranks/picture_store.h"

#include <algorithm>

namespace moraine {
namespace {

int most_patches(const PictureSettings& settings, int max_tokens) {
  return static_cast<int>(std::min(int64_t{max_tokens} * settings.merge_size * settings.merge_size,
                                   kMaxPicturePixels / settings.patch_size / settings.patch_size));
}

}  // namespace

PictureStore::PictureStore(Device& device, const Model& model, const PictureSettings& settings,
                           int max_tokens)
    : settings_(settings),
      row_width_(model.picture_row_width),
      encoder_(device, model, most_patches(settings, max_tokens)) {}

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
