#pragma once

#include <memory>
#include <span>
#include <vector>

#include "graph/device.h"
#include "models/model.h"

namespace moraine {

// A model's vision encoder on a device. All the tensor-parallel ranks of a group make the same calls, and
// each gets the whole result.
class PictureEncoder {
 public:
  // The model has an encoder. Its activations are address space until a picture needs them.
  PictureEncoder(Device& device, const Model& model, int max_patches);
  PictureEncoder(const PictureEncoder&) = delete;
  PictureEncoder& operator=(const PictureEncoder&) = delete;

  // From what write_patches() gives, to Model::picture_row_width floats for each token.
  std::vector<float> encode(std::span<const float> patches, int grid_rows, int grid_columns);

  int patch_values() const;
  const Program& program() const { return *program_; }

 private:
  Graph graph_;
  int merge_size_;
  int row_width_;
  int max_patches_;
  std::unique_ptr<Program> program_;
};

}  // namespace moraine
