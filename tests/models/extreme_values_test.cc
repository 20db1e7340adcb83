#include <gtest/gtest.h>

#include <cmath>
#include <ranges>

#include "device/cpu/kernels.h"
#include "models/altered.h"
#include "support/errors.h"

// Weights that are not finite, and finite ones that lead far from 1.
namespace moraine::testing {
namespace {

std::vector<std::byte> not_finite(DType dtype, float value) {
  switch (dtype) {
    case DType::f32: return to_bytes(Floats{value});
    case DType::i64: return to_bytes(Floats{value, 0});  // a deq_scale
    case DType::bf16: return to_bytes(std::vector{BFloat16(value)});
    case DType::f16: return to_bytes(std::vector{Float16(value)});
    case DType::fp8: return {std::byte{0xff}};
    default: return {};
  }
}

// One of each kind of tensor that a model has, whatever its layer or expert.
std::vector<std::string> kinds_of_floats(const Altered& model) {
  std::map<std::string, std::string> kinds;
  model.edit_tensors([&](Tensors& tensors) {
    for (const auto& [name, tensor] : tensors) {
      std::string kind = name;
      std::erase_if(kind, [](char c) { return c >= '0' && c <= '9'; });
      if (!not_finite(tensor.dtype, NAN).empty()) kinds.try_emplace(kind, name);
    }
  });
  const auto names = std::views::values(kinds);
  return {names.begin(), names.end()};
}

class Damaged : public ::testing::TestWithParam<std::string> {};

TEST_P(Damaged, AValueThatIsNotFiniteIsRefusedByNameOrIsNeverUsed) {
  const auto sound = Altered(GetParam()).scores({.device = {.threads = 1}});
  int num_refused = 0;
  for (const std::string& name : kinds_of_floats(Altered(GetParam()))) {
    const Altered model(GetParam());
    model.edit_tensors([&](Tensors& tensors) {
      if (!tensors.contains(name)) return;
      TensorPiece& tensor = tensors.at(name);
      const auto value = not_finite(tensor.dtype, num_refused % 2 == 0 ? NAN : -INFINITY);
      std::ranges::copy(value, tensor.bytes.end() - std::ssize(value));
    });
    try {
      EXPECT_TRUE(model.scores({.device = {.threads = 1}}) == sound) << name;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), says(name));
      ++num_refused;
    }
  }
  EXPECT_GE(num_refused, 10);
}

INSTANTIATE_TEST_SUITE_P(Checkpoints, Damaged,
                         ::testing::Values("models/deepseek-v3", "models/qwen2", "vision/qwen3.5",
                                           "models/deepseek-v4", "models/gpt-oss", "quantized/modelslim-c8",
                                           "quantized/modelslim-old", "quantized/compressed-tensors",
                                           "quantized/fp8-moe"),
                         fixture_name);

TEST(ExtremeValues, WeightsThatTheChosenTypeCannotHoldAreRefused) {
  const Altered model("llama");
  model.multiply("up_proj.weight", 0x1p24F);
  EXPECT_THAT([&] { model.scores({.model = {.dtype = "float16"}}); }, fails_with("up_proj", "range of F16"));
}

// Integers have no NaN, and a norm makes zeros of what overflows, so either could hide it.
TEST(ExtremeValues, AnOverflowOnTheWayFailsTheRequest) {
  for (const auto& [name, tensor, quantization] :
       {std::tuple("qwen3", "layers.0.post_attention_layernorm.weight", ""),
        {"qwen3", "layers.0.post_attention_layernorm.weight", "w8a8-dynamic"},
        {"qwen3-moe", "layers.0.post_attention_layernorm.weight", "w4a8"},
        {"qwen3", "embed_tokens.weight", ""},
        {"deepseek-v3", "layers.0.mlp.down_proj.weight", "w8a8-dynamic"},
        {"msmodelslim/w8a8", "_norm.weight", ""}}) {
    const Altered model(name);
    model.multiply(tensor, 0x1p100F);
    for (const cpu::Kernels* kernels : cpu::supported_kernels()) {
      const Output output = model.output({.device = {.instruction_set = std::string(kernels->name)},
                                          .model = {.quantization = quantization}});
      EXPECT_THAT(output.error, says("not finite")) << name << " " << quantization << " " << kernels->name;
      EXPECT_THAT(output.tokens, ::testing::IsEmpty());
    }
  }
}

TEST(ExtremeValues, AnOverflowFailsItsRequestAndNotTheRanks) {
  const Altered model("qwen3-moe");
  model.multiply("layers.0.self_attn.o_proj.weight", 0x1p100F);
  Engine engine = engine_on_threads(model.checkpoint(), {.parallel = {.layout = {2, 2, true}}});
  EXPECT_THAT(generate(engine, {.prompt = {1, 2, 3}}).error, says("not finite"));
  EXPECT_FALSE(engine.has_failed());
}

// Each pair of factors cancels exactly, so the model is the same function.
class Rescaled : public ::testing::TestWithParam<float> {
 protected:
  static void expect_same_bits(const std::string& name, const Altered& rescaled,
                               const EngineOptions& options = {}) {
    EXPECT_TRUE(rescaled.scores(options) == Altered(name).scores(options)) << name;
  }

  const float factor = GetParam();
};

TEST_P(Rescaled, ValuesKeepTheirBits) {
  const Altered model("qwen3");
  model.multiply("v_proj.weight", factor);
  model.multiply("o_proj.weight", 1 / factor);
  expect_same_bits("qwen3", model);
  expect_same_bits("qwen3", model,
                   {.model = {.quantization = "w8a8-dynamic"}, .parallel = {.layout = {2, 1}}});
}

TEST_P(Rescaled, OneChannelOfTheValuesLeavesTheOthersTheirBits) {
  constexpr int kHeadDim = 24;
  const Altered model("qwen3");
  model.multiply("v_proj.weight", factor, [](int64_t row, int64_t) { return row % kHeadDim == 5; });
  model.multiply("o_proj.weight", 1 / factor, [](int64_t, int64_t column) { return column % kHeadDim == 5; });
  expect_same_bits("qwen3", model);
}

TEST_P(Rescaled, OneInputOfTheExpertsLeavesTheOthersTheirBits) {
  const auto in_column = [](int64_t, int64_t column) { return column == 5; };
  const Altered model("qwen3-moe");
  model.multiply("post_attention_layernorm.weight", factor,
                 [](int64_t row, int64_t column) { return row + column == 5; });
  for (const std::string reader : {"gate.weight", "gate_proj.weight", "up_proj.weight"}) {
    model.multiply(reader, 1 / factor, in_column);
  }
  expect_same_bits("qwen3-moe", model);
}

TEST_P(Rescaled, KeysKeepTheirBits) {
  const Altered normed("qwen3");
  normed.multiply("k_norm.weight", factor);
  normed.multiply("q_norm.weight", 1 / factor);
  expect_same_bits("qwen3", normed);

  const Altered biased("llama");
  for (const std::string part : {".weight", ".bias"}) {
    biased.multiply("k_proj" + part, factor);
    biased.multiply("q_proj" + part, 1 / factor);
  }
  expect_same_bits("llama", biased, {.cache = {.kv_cache_dtype = "float16"}});
}

TEST_P(Rescaled, LatentsKeepTheirBits) {
  constexpr int kRank = 19;
  constexpr int kHeadDim = 17;
  constexpr int kPlainDim = 11;
  const Altered model("deepseek-v3");
  model.multiply("kv_a_layernorm.weight", factor);
  model.multiply("kv_b_proj.weight", 1 / factor);
  model.multiply("kv_a_proj_with_mqa.weight", 1 / factor, [](int64_t row, int64_t) { return row >= kRank; });
  model.multiply("q_b_proj.weight", factor, [](int64_t row, int64_t) { return row % kHeadDim >= kPlainDim; });
  expect_same_bits("deepseek-v3", model);
}

INSTANTIATE_TEST_SUITE_P(PowersOfTwo, Rescaled, ::testing::Values(0x1p16F, 0x1p40F, 0x1p-24F));

}  // namespace
}  // namespace moraine::testing
