#include "models/image_encoder.h"

#include "base/error.h"

namespace moraine {

ImageEncoder::ImageEncoder(Device& device, const VisionEncoder& encoder, int max_patches)
    : encoder_(encoder),
      max_patches_(max_patches),
      program_(
          device.load(encoder.graph, {max_patches, max_patches / encoder.patches_per_token()}, nullptr)) {}

std::vector<float> ImageEncoder::encode(std::span<const float> patches, int grid_rows, int grid_columns) {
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

  Step step;
  step.add_sequence(std::vector<Token>(num_patches), 0, 0);  // only their number counts
  std::vector<int> places;
  for (int top = 0; top < grid_rows; top += side) {
    for (int left = 0; left < grid_columns; left += side) {
      step.output_rows.push_back(step.num_outputs() * side * side);
      for (int i = 0; i < side * side; ++i) places.insert(places.end(), {0, top + i / side, left + i % side});
    }
  }
  const RowsView pixels{std::as_bytes(patches).data(), encoder_.patch_values() * int64_t{sizeof(float)},
                        step.num_tokens()};
  Plan& plan = program_->eager();
  plan.run(step, std::array{Binding{ports::kPixelValues, pixels},
                            Binding{ports::kMropePositions, RowsView::of(places, 3)}});
  const ResultRows result = plan.fetch_all(ports::kImageEmbeds);
  std::vector<float> rows;
  rows.reserve(int64_t{step.num_outputs()} * result.width);
  for (int token = 0; token < step.num_outputs(); ++token) {
    rows.insert(rows.end(), result[token].begin(), result[token].end());
  }
  return rows;
}

}  // namespace moraine
