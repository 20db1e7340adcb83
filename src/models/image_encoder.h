#pragma once

#include <memory>
#include <span>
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

  // From what write_patches() gives, to VisionEncoder::row_width() floats for each token.
  std::vector<float> encode(std::span<const float> patches, int grid_rows, int grid_columns);

  const Program& program() const { return *program_; }

 private:
  const VisionEncoder& encoder_;
  int max_patches_;
  std::unique_ptr<Program> program_;
};

}  // namespace moraine
