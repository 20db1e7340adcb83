#include "checkpoint/stored_weights.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "checkpoint/gguf/model.h"

namespace moraine {
namespace {

// Sizes that are each within their limit can still multiply to a model that takes minutes to describe, or
// whose bytes overflow. Kimi-K2 has 70,000 matrices, and a head of 2^30 weights.
constexpr size_t kMaxMatrices = 1 << 18;
constexpr int64_t kMaxMatrixWeights = int64_t{1} << 36;
constexpr int kMaxInt8CacheWidth = 1 << 15;

}  // namespace

StoredWeights::StoredWeights(const Checkpoint& checkpoint, TensorTable table)
    : table_(std::move(table)),
      quantization_(schemes::detect_quantization(checkpoint, table_)),
      fp8_tables_(checkpoint.config) {}

schemes::Layer StoredWeights::layer_for(std::string prefix, MatrixShape shape) {
  if (int64_t{shape.outputs} * shape.inputs > kMaxMatrixWeights) {
    throw Error("config.json makes {} a matrix of {} x {}; the limit is {} weights", prefix, shape.outputs,
                shape.inputs, kMaxMatrixWeights);
  }
  matrix_names_.insert(prefix);
  if (matrix_names_.size() > kMaxMatrices) {
    throw Error("config.json has so many layers and experts that they make more than {} matrices",
                kMaxMatrices);
  }
  return {table_, std::move(prefix), shape};
}

Matrix StoredWeights::matrix(const std::string& prefix, MatrixShape shape) {
  schemes::Layer layer = layer_for(prefix, shape);
  return fp8_tables_.contains(layer) ? schemes::Fp8Tables::matrix(layer, table_)
                                     : quantization_->matrix(layer);
}

Matrix StoredWeights::stacked_matrix(const std::string& tensor, int index, int count, MatrixShape shape) {
  schemes::Layer layer = layer_for(fmt::format("{}.{}", tensor, index), shape);
  return quantization_->stacked_matrix(layer, table_, tensor, index, count);
}

Matrix StoredWeights::filters(const std::string& prefix, int outputs, const std::vector<int>& filter,
                              bool has_bias) {
  TensorShape shape = {outputs};
  shape.insert(shape.end(), filter.begin(), filter.end());
  const int inputs = std::accumulate(filter.begin(), filter.end(), 1, std::multiplies());
  schemes::Layer layer = layer_for(prefix, {outputs, inputs, has_bias});
  return layer.float_matrix(layer.take("weight", kFloats, shape));
}

Matrix StoredWeights::bare_matrix(const std::string& tensor, MatrixShape shape) {
  return layer_for(tensor, shape).float_matrix(table_.take(tensor, kFloats, {shape.outputs, shape.inputs}));
}

std::vector<int64_t> StoredWeights::integers(const std::string& tensor, const TensorShape& shape) {
  const Tensor stored = table_.take(tensor, {DType::i64, DType::i32}, shape);
  return stored.is_stored() ? stored.read_integers() : std::vector<int64_t>();
}

Vector StoredWeights::vector(const std::string& tensor, int size) {
  return {tensor, size, [stored = table_.take(tensor, kFloats, {size})] { return stored.read_floats(); }};
}

std::optional<CacheQuantization> StoredWeights::cache_quantization(const std::string& prefix, int size) {
  const std::string scale_name = prefix + ".kv_cache_scale";
  if (!quantization_->has_int8_cache(scale_name)) return std::nullopt;
  if (size > kMaxInt8CacheWidth) {
    throw Error("config.json gives {} {} outputs; the limit for an int8 cache is {}", prefix, size,
                kMaxInt8CacheWidth);
  }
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

// In any shape. One stored value stands for all.
std::vector<float> StoredWeights::read_cache_parameter(const std::string& name, int size, float stand_in) {
  const Tensor* found = table_.find(name);
  const int64_t count = found == nullptr ? 0
                                         : std::accumulate(found->shape.begin(), found->shape.end(),
                                                           int64_t{1}, std::multiplies());
  const Tensor tensor =
      table_.take(name, schemes::kNumbers, count == 1 || count == size ? found->shape : TensorShape{size});
  std::vector<float> values = tensor.is_stored() ? tensor.read_floats_unchecked() : std::vector{stand_in};
  values.resize(size, values.front());
  return values;
}

std::unique_ptr<Weights> open_weights(const Checkpoint& checkpoint, const std::vector<std::string>& modules) {
  if (checkpoint.gguf) return gguf::open_weights(checkpoint.gguf);
  TensorTable table(checkpoint.folder);
  for (const std::string& module : modules) table.add_module(checkpoint.folder, module);
  return std::make_unique<StoredWeights>(checkpoint, std::move(table));
}

}  // namespace moraine
