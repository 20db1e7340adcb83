#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/tensor.h"

namespace moraine {

// What `moraine quantize` has multiplied the channels of each layer by. The model needs none of it, but an
// adapter that was trained on the source does.
//
// The file is safetensors under a name that other loaders pass over. It has an I32 `version`, and for a layer
// an F16 vector LAYER.inputs, LAYER.outputs, both or neither.
class SmoothingFactors {
 public:
  static constexpr std::string_view kFileName = "smoothing_factors.moraine";
  static constexpr const char* kVersionTensor = "version";
  static constexpr int kVersion = 1;
  static constexpr const char* kInputs = ".inputs";
  static constexpr const char* kOutputs = ".outputs";

  // Empty if the folder has no such file.
  explicit SmoothingFactors(const std::filesystem::path& folder);

  bool empty() const { return tensors_.empty(); }

  // `side` is kInputs or kOutputs.
  std::optional<Tensor> find(const std::string& layer, const char* side, int size) const;

 private:
  std::map<std::string, Tensor> tensors_;
};

}  // namespace moraine
