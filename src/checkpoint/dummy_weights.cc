#include <fmt/core.h>

#include "checkpoint/checkpoint.h"
#include "checkpoint/gaussian.h"

namespace moraine {
namespace {

class DummyWeights final : public Weights {
 public:
  explicit DummyWeights(const Config& config) : is_tied_(config.get("tie_word_embeddings", false)) {
    const auto dtype = config.get("dtype", config.get<std::string>("torch_dtype", "bfloat16"));
    if (dtype == "float32") element_ = Element::f32, scheme_ = "F32";
    if (dtype == "float16") element_ = Element::f16, scheme_ = "F16";
  }

  bool contains(const std::string&) const override { return false; }

  Matrix matrix(const std::string& prefix, MatrixShape shape) override {
    Matrix matrix{prefix, scheme_, shape.outputs, shape.inputs, {.element = element_}};
    matrix.read = gaussian_reader(matrix, prefix.ends_with("embed_tokens") && !is_tied_ ? 1.0F : 0.02F);
    return matrix;
  }

  Matrix stacked_matrix(const std::string& tensor, int index, int, MatrixShape shape) override {
    return matrix(fmt::format("{}.{}", tensor, index), shape);
  }

  Vector vector(const std::string& tensor, int size) override {
    const float value = tensor.ends_with(".bias") ? 0 : 1;
    return {tensor, size, [size, value] { return std::vector<float>(size, value); }};
  }

  std::optional<CacheQuantization> cache_quantization(const std::string&, int) override { return {}; }

  void skip(const std::string&) override {}
  void report(std::string problem) override { problems_.push_back(std::move(problem)); }
  std::vector<std::string> problems() const override { return problems_; }

 private:
  bool is_tied_;
  Element element_ = Element::bf16;
  std::string scheme_ = "BF16";
  std::vector<std::string> problems_;
};

}  // namespace

std::unique_ptr<Weights> dummy_weights(const Checkpoint& checkpoint) {
  return std::make_unique<DummyWeights>(checkpoint.config);
}

}  // namespace moraine
