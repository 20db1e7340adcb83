#include <fmt/core.h>

#include "base/error.h"
#include "checkpoint/gaussian.h"
#include "checkpoint/stored_weights.h"

namespace moraine {
namespace {

std::pair<Element, DType> float_type(const Config& config) {
  const std::optional<std::string> name = stated_dtype(config);
  if (name == "float32") return {Element::f32, DType::f32};
  if (name == "float16") return {Element::f16, DType::f16};
  return {Element::bf16, DType::bf16};
}

// With a table of no tensors the schemes still choose each layer's format; only the values are made up.
class DummyWeights final : public StoredWeights {
 public:
  explicit DummyWeights(const Checkpoint& checkpoint)
      : StoredWeights(checkpoint, TensorTable()),
        is_tied_(checkpoint.config.get("tie_word_embeddings", false)),
        float_type_(float_type(checkpoint.config)) {}

  Matrix matrix(const std::string& prefix, MatrixShape shape) override {
    return made_up(StoredWeights::matrix(prefix, shape),
                   prefix.ends_with("embed_tokens") && !is_tied_ ? 1.0F : kDeviation);
  }

  Matrix filters(const std::string& prefix, int outputs, const std::vector<int>& filter,
                 bool has_bias) override {
    return made_up(StoredWeights::filters(prefix, outputs, filter, has_bias), kDeviation);
  }

  Matrix stacked_matrix(const std::string& tensor, int index, int /*count*/, MatrixShape shape) override {
    return matrix(fmt::format("{}.{}", tensor, index), shape);
  }

  Matrix bare_matrix(const std::string& tensor, MatrixShape shape) override {
    return made_up(StoredWeights::bare_matrix(tensor, shape), kDeviation);
  }

  Vector vector(const std::string& tensor, int size) override {
    const float value = tensor.ends_with(".bias") ? 0 : 1;
    return {tensor, size, [size, value] { return std::vector<float>(size, value); }};
  }

 private:
  static constexpr float kDeviation = 0.02F;

  Matrix made_up(Matrix matrix, float deviation) const {
    if (!matrix.format.has_scales()) {
      matrix.format.element = float_type_.first;
      matrix.scheme = dtype_name(float_type_.second);
    }
    matrix.read = gaussian_reader(matrix, deviation);
    return matrix;
  }

  bool is_tied_;
  std::pair<Element, DType> float_type_;
};

}  // namespace

std::unique_ptr<Weights> dummy_weights(const Checkpoint& checkpoint) {
  if (checkpoint.gguf) {
    throw Error(
        "--load-format dummy cannot make up the block types of {}; leave it out, or give a folder with the "
        "model's config.json",
        checkpoint.name);
  }
  return std::make_unique<DummyWeights>(checkpoint);
}

}  // namespace moraine
