#pragma once

#include <gmock/gmock.h>

#include "base/json.h"
#include "base/token.h"
#include "checkpoint/safetensors.h"
#include "quantize/tensor_writer.h"

// For tests that run a model's programs themselves, and alter its files.
namespace moraine::testing {

using Floats = std::vector<float>;
using Tokens = std::vector<Token>;
using Tensors = std::map<std::string, TensorPiece>;

inline Token best_token(std::span<const float> logits) {
  return std::ranges::max_element(logits) - logits.begin();
}

inline auto is_near(const Json& expected) {
  return ::testing::Pointwise(::testing::FloatNear(1e-3), expected.get<Floats>());
}

inline Floats copy_of(std::span<const float> row) { return {row.begin(), row.end()}; }

// Lets `change` alter the tensors of a file.
inline void rewrite(const std::filesystem::path& file, const std::function<void(Tensors&)>& change) {
  Tensors tensors;
  for (const Tensor& tensor : read_safetensors(file)) {
    tensors[tensor.name] = {tensor.name, tensor.dtype, tensor.shape, 0, tensor.read(tensor.all_rows())};
  }
  change(tensors);
  std::vector<TensorPiece> pieces;
  for (const auto& [name, piece] : tensors) pieces.push_back(piece);
  const TensorWriter writer(file.parent_path(), file.stem().string(), pieces, 1 << 30);
  for (const TensorPiece& piece : pieces) writer.write(piece);
}

}  // namespace moraine::testing
