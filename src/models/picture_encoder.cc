#include "models/picture_encoder.h"

#include "base/error.h"
#include "graph/passes.h"

namespace moraine {

PictureEncoder::PictureEncoder(Device& device, const Model& model, int max_patches)
    : graph_(model.encoder.value()),
      merge_size_(model.picture_merge_size),
      row_width_(model.picture_row_width),
      max_patches_(max_patches) {
  quantize_inputs(graph_);
  program_ = device.load(
      graph_, {.num_tokens = max_patches, .num_outputs = max_patches / (merge_size_ * merge_size_)});
}

int PictureEncoder::patch_values() const {
  const auto is_input = [](const Node& node) { return std::holds_alternative<op::Input>(node.op); };
  return graph_.type(std::ranges::find_if(graph_.nodes, is_input)->outputs[0]).width;
}

std::vector<float> PictureEncoder::encode(std::span<const float> patches, int grid_rows, int grid_columns) {
  const int64_t num_patches = int64_t{grid_rows} * grid_columns;
  if (std::min(grid_rows, grid_columns) < 1 || num_patches > max_patches_ || grid_rows % merge_size_ != 0 ||
      grid_columns % merge_size_ != 0) {
    throw Error("the encoder takes up to {} patches, in squares of {}, not {} x {}", max_patches_,
                merge_size_, grid_rows, grid_columns);
  }
  if (std::ssize(patches) != num_patches * patch_values()) {
    throw Error("{} values are not {} patches of {}", patches.size(), num_patches, patch_values());
  }

  std::vector<std::array<int, 3>> places;
  std::vector<int> first_patches;
  for (int top = 0; top < grid_rows; top += merge_size_) {
    for (int left = 0; left < grid_columns; left += merge_size_) {
      first_patches.push_back(static_cast<int>(places.size()));
      for (int i = 0; i < merge_size_ * merge_size_; ++i) {
        places.push_back({0, top + i / merge_size_, left + i % merge_size_});
      }
    }
  }
  const std::vector<Token> tokens(num_patches);  // only their number counts
  const StepSequence picture{.rows = {0, static_cast<int>(num_patches)}};
  const std::span results = program_->eager().run({.tokens = tokens,
                                                   .sequences = {&picture, 1},
                                                   .output_rows = first_patches,
                                                   .input = patches,
                                                   .rope_positions = places});
  std::vector<float> rows;
  rows.reserve(first_patches.size() * row_width_);
  for (int token = 0; token < std::ssize(first_patches); ++token) {
    for (const ResultRows& result : results) {
      rows.insert(rows.end(), result[token].begin(), result[token].end());
    }
  }
  return rows;
}

}  // namespace moraine
