#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>

#include "base/floats.h"
#include "checkpoint/safetensors.h"
#include "quantize/modelslim_checkpoint.h"
#include "quantize/row_rounding.h"
#include "support/errors.h"
#include "support/oracle.h"
#include "support/plain_rounding.h"
#include "tiny_models.h"

// What vllm-ascend asks of a checkpoint. scripts/check_vllm_ascend.py has its loader confirm the same.
namespace moraine::testing {
namespace {

// A Kimi-K2.5: latent attention, a dense layer, shared experts, and routed ones of 32 channels.
class FourBitExperts : public ::testing::Test {
 protected:
  static constexpr int kHidden = 64;
  static constexpr int kChannels = 32;

  FourBitExperts() {
    write(source_, out_);
    for (const Tensor& tensor : read_safetensors(out_ / "quant_model_weights.safetensors")) {
      tensors_[tensor.name] = tensor;
    }
  }

  void write(const Checkpoint& source, const std::filesystem::path& folder) {
    write_modelslim(source, folder, {Scheme::w4a8_experts, random_text(100, 1, 32, 2)}, pool_);
  }

  static std::vector<Matrix> layers_of(const Checkpoint& checkpoint, MatrixRole wanted) {
    std::vector<Matrix> layers;
    build_model(checkpoint.config, *open_weights(checkpoint),
                [&](std::vector<Matrix> parts, MatrixRole role) {
                  if (role == wanted) layers.insert(layers.end(), parts.begin(), parts.end());
                  return parts;
                });
    EXPECT_FALSE(layers.empty());
    return layers;
  }

  std::vector<Matrix> written(MatrixRole role) const { return layers_of(open_checkpoint(out_), role); }

  std::string layout_of(const Matrix& layer) const {
    const Config description = Config::read(out_ / "quant_model_description.json");
    std::string layout;
    for (const auto& [name, tensor] : tensors_) {
      if (!name.starts_with(layer.name + ".")) continue;
      layout += fmt::format("{} {} {}x{} {}; ", name.substr(layer.name.size() + 1), dtype_name(tensor.dtype),
                            tensor.shape.at(0), tensor.shape.at(1), description.get<std::string>(name));
    }
    return layout;
  }

  // A8W4 of aclnnGroupedMatmulV4, (x - 8) * weight * scale + bias, on one rank's share of the inputs.
  std::vector<float> npu_product(const Matrix& layer, const std::vector<int>& x, int rank, int tp) const {
    const Tensor& weight = tensors_.at(layer.name + ".weight");
    const std::vector<int8_t> packed = weight.read<int8_t>(weight.all_rows());
    const std::vector<float> scales = tensors_.at(layer.name + ".weight_scale").read_floats();
    const std::vector<float> biases = tensors_.at(layer.name + ".scale_bias").read_floats();
    const int num_inputs = layer.inputs / tp;
    const int num_biases = static_cast<int>(biases.size()) / layer.outputs / tp;
    std::vector<float> y;
    for (int n = 0; n < layer.outputs; ++n) {
      int sum = 0;
      for (int k = rank * num_inputs; k < (rank + 1) * num_inputs; ++k) {
        const int nibble = packed[n / 2 * layer.inputs + k] >> (n % 2 * 4) & 15;
        sum += (x[k] - 8) * ((nibble ^ 8) - 8);
      }
      const auto own = biases.begin() + (n * tp + rank) * num_biases;
      y.push_back(std::accumulate(own, own + num_biases, static_cast<float>(sum) * scales[n]));
    }
    return y;
  }

  void expect_npu_agrees(const Matrix& layer, int tp) const {
    std::vector<int> x(layer.inputs);
    std::ranges::generate(
        x, [random = std::mt19937()]() mutable { return static_cast<int>(random() % 255) - 127; });
    const std::vector<float> weights = weights_of(layer);
    for (int rank = 0; rank < tp; ++rank) {
      const Range own = share({0, layer.inputs}, rank, tp);
      std::vector<float> expected(layer.outputs);
      for (int n = 0; n < layer.outputs; ++n) {
        expected[n] = std::inner_product(x.begin() + own.begin, x.begin() + own.end,
                                         weights.begin() + n * layer.inputs + own.begin, 0.0F);
      }
      EXPECT_LT(relative_error(npu_product(layer, x, rank, tp), expected), 1e-10) << layer.name << tp;
    }
  }

  TempDir results_;
  ThreadPool pool_{1};
  const Checkpoint source_ = open_checkpoint(fixture("quantized/kimi-k25-int4"));
  const std::filesystem::path out_ = results_.path() / "out";
  std::map<std::string, Tensor> tensors_;
};

TEST_F(FourBitExperts, HaveTheLoadersTensorsAndAreAloneInFourBits) {
  const Config description = Config::read(out_ / "quant_model_description.json");
  EXPECT_EQ(description.get<int>("group_size"), 0);
  EXPECT_EQ(description.get<std::string>("version"), "1.0.0");
  for (const auto& [role, outputs, inputs, num_biases] :
       {std::tuple(MatrixRole::expert_input, kChannels, kHidden, 1),
        {MatrixRole::expert_output, kHidden, kChannels, 16}}) {
    for (const Matrix& layer : written(role)) {
      EXPECT_EQ(layout_of(layer),
                fmt::format("scale_bias F32 {0}x{1} {4}; weight I8 {2}x{3} {4}; weight_offset F32 {0}x1 {4}; "
                            "weight_scale F32 {0}x1 {4}; ",
                            outputs, num_biases, outputs / 2, inputs, "W4A8_DYNAMIC"));
    }
  }
  for (const MatrixRole role : {MatrixRole::attention_input, MatrixRole::attention_output,
                                MatrixRole::mlp_input, MatrixRole::mlp_output}) {
    for (const Matrix& layer : written(role)) {
      EXPECT_EQ(
          layout_of(layer),
          fmt::format("weight I8 {0}x{1} {2}; weight_offset F32 {0}x1 {2}; weight_scale F32 {0}x1 {2}; ",
                      layer.outputs, layer.inputs, "W8A8_DYNAMIC"));
    }
  }
}

TEST_F(FourBitExperts, GiveOurProductsByTheNpusFormulaOnEveryRank) {
  for (const Matrix& layer : written(MatrixRole::expert_input)) expect_npu_agrees(layer, 1);
  for (const Matrix& layer : written(MatrixRole::expert_output)) {
    for (const int tp : {1, 2, 4, 16}) expect_npu_agrees(layer, tp);
  }
}

// Smoothing does not reach down projections, and their rows are one group of the source, so nothing is lost.
TEST_F(FourBitExperts, KeepTheWeightsOfTheirSource) {
  const std::vector<Matrix> before = layers_of(source_, MatrixRole::expert_output);
  const std::vector<Matrix> after = written(MatrixRole::expert_output);
  ASSERT_EQ(after.size(), before.size());
  for (size_t i = 0; i < after.size(); ++i) {
    EXPECT_EQ(weights_of(after[i]), weights_of(before[i]));
  }
}

TEST_F(FourBitExperts, RunWithTensorAndExpertParallelism) {
  const auto logprobs = [&](Layout layout) {
    Engine engine = engine_on_threads(open_checkpoint(out_),
                                      {.model = {.dtype = "float32"}, .parallel = {.layout = layout}});
    const Output output =
        generate(engine, {.prompt = random_text(100, 1, 12, 1)[0], .max_tokens = 1, .prompt_logprobs = 0});
    std::vector<float> all;
    all.reserve(output.prompt_logprobs.size());
    for (const auto& place : output.prompt_logprobs) all.push_back(place.chosen.logprob);
    return all;
  };
  const std::vector<float> alone = logprobs({1, 1});
  ASSERT_EQ(alone.size(), 11);
  EXPECT_EQ(logprobs({2, 1}), alone);
  EXPECT_THAT(logprobs({2, 1, true}), ::testing::Pointwise(::testing::FloatNear(1e-3), alone));
}

TEST_F(FourBitExperts, AreRefusedWhereTheLoaderCouldNotTakeThem) {
  for (const auto& [model, cause] : {std::pair("models/qwen3", "no routed experts"),
                                     {"models/qwen3-moe", "a multiple of 8"},
                                     {"quantized/gpt-oss-mxfp4", "has a bias"}}) {
    const Checkpoint source = open_checkpoint(fixture(model));
    EXPECT_THAT([&] { write(source, results_.path() / "other"); }, fails_with(cause, "w4a8-dynamic"));
  }
}

// For a normal distribution, the best 16 even steps leave 0.0115 of the variance. Steps that span a row this
// long leave 0.02.
TEST(RowRounding, ClipsNearlyAsWellAsCanBe) {
  constexpr int kInputs = 4096;
  std::mt19937 random;
  std::normal_distribution<float> normal;
  std::vector<float> weights(4 * kInputs);
  for (float& weight : weights) weight = normal(random);
  const MatrixRows rows = round_rows_to_int4(weights, std::vector<float>(kInputs, 1));
  EXPECT_LT(relative_error(dequantize(rows, {.element = Element::int4}, kInputs), weights), 0.013);
  for (const float scale : rows.scales) EXPECT_EQ(static_cast<float>(BFloat16(scale)), scale);
}

TEST(RowRounding, SparesWhatMattersAndMarksWhatIsNotFinite) {
  const std::vector<float> weights = {7, 0.5, 0, 0, 1, NAN};
  const MatrixRows rows = round_rows_to_int4(weights, std::vector{1e6F, 1.0F});
  EXPECT_EQ(rows.scales[0], 1);
  EXPECT_GT(rows.scales[1], 0);
  EXPECT_EQ(rows.values[2], std::byte{0});
  EXPECT_TRUE(std::isnan(rows.scales[2]));
  EXPECT_NEAR(round_rows_to_int4(weights, std::vector{1.0F, 1e6F}).scales[0], 0.5, 0.02);
}

}  // namespace
}  // namespace moraine::testing
