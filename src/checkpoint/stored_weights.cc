#include <fmt/core.h>

#include "checkpoint/checkpoint.h"
#include "checkpoint/tensor_table.h"

namespace moraine {
namespace {

Matrix float_matrix(std::string name, const Tensor& weight, const std::optional<Tensor>& bias) {
  const Element element = weight.dtype == DType::f32   ? Element::f32
                          : weight.dtype == DType::f16 ? Element::f16
                                                       : Element::bf16;
  return {.name = std::move(name),
          .scheme = std::string(dtype_name(weight.dtype)),
          .outputs = static_cast<int>(weight.shape[0]),
          .inputs = static_cast<int>(weight.shape[1]),
          .format = {.element = element},
          .read = [weight, bias](Range rows) {
            return MatrixRows{.values = weight.read(rows),
                              .bias = bias ? bias->read_floats(rows) : std::vector<float>()};
          }};
}

class StoredWeights final : public Weights {
 public:
  explicit StoredWeights(const Checkpoint& checkpoint) : table_(checkpoint.folder) {}

  bool contains(const std::string& tensor) const override { return table_.find(tensor) != nullptr; }

  Matrix matrix(const std::string& prefix, MatrixShape shape) override {
    const Tensor weight = table_.take(prefix + ".weight", kFloats, {shape.outputs, shape.inputs});
    std::optional<Tensor> bias;
    if (shape.has_bias) bias = table_.take(prefix + ".bias", kFloats, {shape.outputs});
    return float_matrix(prefix, weight, bias);
  }

  Matrix stacked_matrix(const std::string& tensor, int index, int count, MatrixShape shape) override {
    const Tensor stack = table_.take(tensor, kFloats, {count, shape.outputs, shape.inputs});
    return float_matrix(fmt::format("{}.{}", tensor, index), stack.entry(index), std::nullopt);
  }

  Vector vector(const std::string& tensor, int size) override {
    return {tensor, size, [stored = table_.take(tensor, kFloats, {size})] { return stored.read_floats(); }};
  }

  std::optional<CacheQuantization> cache_quantization(const std::string&, int) override { return {}; }

  void skip(const std::string& prefix) override { table_.ignore_prefix(prefix); }
  void report(std::string problem) override { table_.report(std::move(problem)); }
  std::vector<std::string> problems() const override { return table_.problems(); }

 private:
  TensorTable table_;
};

}  // namespace

std::unique_ptr<Weights> open_weights(const Checkpoint& checkpoint) {
  return std::make_unique<StoredWeights>(checkpoint);
}

}  // namespace moraine
