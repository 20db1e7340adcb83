#include "checkpoint/smoothing_factors.h"

#include "base/error.h"
#include "checkpoint/safetensors.h"

namespace moraine {

SmoothingFactors::SmoothingFactors(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / kFileName;
  if (std::error_code absent; !exists(file, absent)) return;
  for (const Tensor& tensor : read_safetensors(file)) tensors_.emplace(tensor.name, tensor);
  const auto version = tensors_.find(kVersionTensor);
  if (version == tensors_.end() || version->second.dtype != DType::i32 ||
      version->second.read_integers() != std::vector<int64_t>{kVersion}) {
    throw Error("{} is not of version {}; use the moraine that wrote it", file.string(), kVersion);
  }
}

std::optional<Tensor> SmoothingFactors::find(const std::string& layer, const char* side, int size) const {
  const auto found = tensors_.find(layer + side);
  if (found == tensors_.end()) return std::nullopt;
  if (found->second.dtype != DType::f16 || found->second.shape != TensorShape{size}) {
    throw Error("{} in {} does not fit its layer; quantise the model again", found->first, kFileName);
  }
  return found->second;
}

}  // namespace moraine
