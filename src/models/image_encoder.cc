#include "models/image_encoder.h"

#include "base/error.h"

namespace moraine {

ImageEncoder::ImageEncoder(Device& device, const VisionEncoder& encoder, int max_patches)
    : encoder_(encoder),
      max_patches_(max_patches),
      program_(
          device.load(encoder.graph, {max_patches, max_patches / encoder.patches_per_token()}, nullptr)) {}

void ImageEncoder::begin(std::vector<float> patches, int grid_rows, int grid_columns) {
  const int side = encoder_.merge_size;
  const int64_t num_patches = int64_t{grid_rows} * grid_columns;
  if (std::min(grid_rows, grid_columns) < 1 || num_patches > max_patches_ || grid_rows % side != 0 ||
      grid_columns % side != 0) {
    throw Error("the encoder takes up to {} patches, in squares of {}, not {} x {}", max_patches_, side,
                grid_rows, grid_columns);
  }
  if (std::ssize(patches) != num_patches * encoder_.patch_values()) {
    throw Error("{} values are not {} patches of {}", patches.size(), num_patches, encoder_.patch_values());
  }

  patches_ = std::move(patches);
  places_.clear();
  next_part_ = 0;
  step_ = {};
  step_.add_sequence(std::vector<Token>(num_patches), 0, 0);  // only their number counts
  for (int top = 0; top < grid_rows; top += side) {
    for (int left = 0; left < grid_columns; left += side) {
      step_.output_rows.push_back(step_.num_outputs() * side * side);
      for (int i = 0; i < side * side; ++i) {
        places_.insert(places_.end(), {0, top + i / side, left + i % side});
      }
    }
  }
}

std::optional<std::vector<float>> ImageEncoder::advance() {
  const std::array inputs{Binding{ports::kPixelValues, RowsView::of(patches_, encoder_.patch_values())},
                          Binding{ports::kMropePositions, RowsView::of(places_, 3)}};
  Plan& plan = program_->eager();
  if (!plan.run_part(step_, inputs, next_part_++)) return std::nullopt;
  patches_ = std::vector<float>();
  const ResultRows result = plan.fetch_all(ports::kImageEmbeds);
  std::vector<float> rows;
  rows.reserve(int64_t{step_.num_outputs()} * result.width);
  for (int token = 0; token < step_.num_outputs(); ++token) {
    rows.insert(rows.end(), result[token].begin(), result[token].end());
  }
  return rows;
}

std::vector<float> ImageEncoder::encode(std::vector<float> patches, int grid_rows, int grid_columns) {
  begin(std::move(patches), grid_rows, grid_columns);
  while (true) {
    if (std::optional<std::vector<float>> rows = advance()) return *std::move(rows);
  }
}

}  // namespace moraine
