#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "device/device.h"
#include "models/model.h"

namespace moraine {

// A vision encoder on a device. All the ranks of a replica make the same calls, and each gets the whole
// result.
class ImageEncoder {
 public:
  // The encoder outlives it. On the host, its activations are address space until an image needs them.
  ImageEncoder(Device& device, const VisionEncoder& encoder, int max_patches);

  // Takes what write_patches() gives, in place of any image that is not done.
  void begin(std::vector<float> patches, int grid_rows, int grid_columns);

  // Does a part of the work. After the last it returns VisionEncoder::row_width() floats for each token.
  std::optional<std::vector<float>> advance();

  // All parts.
  std::vector<float> encode(std::vector<float> patches, int grid_rows, int grid_columns);

  const Program& program() const { return *program_; }

 private:
  const VisionEncoder& encoder_;
  int max_patches_;
  std::unique_ptr<Program> program_;

  // Of the image under way.
  std::vector<float> patches_;
  std::vector<int> places_;
  Step step_;
  int next_part_ = 0;
};

}  // namespace moraine
