#include "checkpoint/stored_weights.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace moraine {

StoredWeights::StoredWeights(const Checkpoint& checkpoint, TensorTable table)
    : table_(std::move(table)), quantization_(schemes::detect_quantization(checkpoint, table_)) {}

Matrix StoredWeights::matrix(const std::string& prefix, MatrixShape shape) {
  schemes::Layer layer(table_, prefix, shape);
  return quantization_->matrix(layer);
}

Matrix StoredWeights::stacked_matrix(const std::string& tensor, int index, int count, MatrixShape shape) {
  const Tensor stack = table_.take(tensor, kFloats, {count, shape.outputs, shape.inputs});
  return schemes::Layer(table_, fmt::format("{}.{}", tensor, index), shape).float_matrix(stack.entry(index));
}

Vector StoredWeights::vector(const std::string& tensor, int size) {
  return {tensor, size, [stored = table_.take(tensor, kFloats, {size})] { return stored.read_floats(); }};
}

std::optional<CacheQuantization> StoredWeights::cache_quantization(const std::string& prefix, int size) {
  if (!quantization_->has_int8_cache()) return std::nullopt;
  const std::string scale_name = prefix + ".kv_cache_scale";
  const std::string offset_name = prefix + ".kv_cache_offset";
  std::vector<float> scales = read_cache_parameter(scale_name, size, schemes::kStandInScale);
  std::vector<float> offsets = read_cache_parameter(offset_name, size, 0);
  if (!std::ranges::all_of(scales, [](float x) { return std::isnormal(x) && x > 0; })) {
    report(scale_name + " has values that are not positive numbers; quantise the model again");
  }
  if (!std::ranges::all_of(offsets, [](float x) { return std::isfinite(x); })) {
    report(offset_name + " has values that are not finite; quantise the model again");
  }
  return CacheQuantization{{scale_name, size, [scales] { return scales; }},
                           {offset_name, size, [offsets] { return offsets; }}};
}

// One stored value stands for all.
std::vector<float> StoredWeights::read_cache_parameter(const std::string& name, int size, float stand_in) {
  const Tensor* found = table_.find(name);
  const bool is_shared = found != nullptr && found->shape.size() <= 1 && found->all_rows().size() == 1;
  const Tensor tensor = table_.take(name, schemes::kNumbers, {is_shared ? 1 : size});
  std::vector<float> values = tensor.is_stored() ? tensor.read_floats() : std::vector{stand_in};
  values.resize(size, values.front());
  return values;
}

std::unique_ptr<Weights> open_weights(const Checkpoint& checkpoint) {
  return std::make_unique<StoredWeights>(checkpoint, TensorTable(checkpoint.folder));
}

}  // namespace moraine
