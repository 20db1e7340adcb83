#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/tensor.h"

// Writing and altering checkpoints.
namespace moraine::testing {

struct RawTensor {
  DType dtype;
  TensorShape shape;
  std::string bytes;
};

using RawTensors = std::map<std::string, RawTensor>;

template <typename T>
RawTensor raw_tensor(DType dtype, TensorShape shape, const std::vector<T>& values) {
  return {dtype, std::move(shape), {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)}};
}

// Holds 0, 1, 2 and so on.
RawTensor counting(TensorShape shape);

std::string safetensors_bytes(std::string_view header, std::string_view data);
std::string safetensors_bytes(const RawTensors& tensors);

RawTensors load_tensors(const std::filesystem::path& file);

// Replaces the first occurrence, which must exist.
void replace_in_file(const std::filesystem::path& file, std::string_view old_text, std::string_view new_text);

}  // namespace moraine::testing
