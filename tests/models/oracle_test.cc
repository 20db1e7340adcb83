#include <gtest/gtest.h>

#include <cmath>

#include "base/json.h"
#include "device/cpu/kernels.h"
#include "engine/memory/model_sizes.h"
#include "engine/open_model.h"
#include "graph/passes.h"
#include "models/expected.h"
#include "support/devices.h"
#include "support/fixture_cases.h"

// Every family and every stored scheme, against values that transformers or a simulation in PyTorch gave.
namespace moraine::testing {
namespace {

// The step of int8 over values that reach three deviations, against that of bf16 at one deviation.
constexpr double kInt8OverBf16 = 3.0 / 127 / 0x1p-7;

Output score(Engine& engine, const Json& expected) {
  return generate(engine, {.prompt = expected["tokens"],
                           .sampling = {.temperature = 0},
                           .max_tokens = static_cast<int>(expected["greedy"].size()),
                           .logprobs = engine.limits().vocab_size,
                           .prompt_logprobs = 0});
}

class Oracle : public ::testing::TestWithParam<std::string> {
 protected:
  const Checkpoint checkpoint = open_checkpoint(fixture(GetParam()));
  const Json expected = read_expected(GetParam());
};

TEST_P(Oracle, Float32IsWithinAThousandth) {
  constexpr double kTolerance = 1e-3;
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) {
    Engine engine(checkpoint,
                  {.device = {.instruction_set = std::string(kernels->name)}, .model = {.dtype = "float32"}});
    for (const Json& one : expected["cases"]) {
      SCOPED_TRACE(std::string(kernels->name) + ", tokens: " + std::to_string(one["tokens"].size()));
      const Output output = score(engine, one);
      ASSERT_EQ(output.prompt_logprobs.size(), one["logprobs"].size());
      for (size_t i = 0; i < output.prompt_logprobs.size(); ++i) {
        ASSERT_NEAR(output.prompt_logprobs[i].chosen.logprob, one["logprobs"][i], kTolerance)
            << "position " << i;
      }
      ASSERT_EQ(output.logprobs[0].top.size(), one["last_logprobs"].size());
      for (const TokenLogprob& entry : output.logprobs[0].top) {
        ASSERT_NEAR(entry.logprob, one["last_logprobs"][entry.token], kTolerance) << "token " << entry.token;
      }
      EXPECT_EQ(output.tokens, one["greedy"].get<std::vector<Token>>());
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Families, Oracle, ::testing::ValuesIn(fixtures_in("models")), fixture_name);

INSTANTIATE_TEST_SUITE_P(Schemes, Oracle, ::testing::ValuesIn(fixtures_in("quantized")), fixture_name);

INSTANTIATE_TEST_SUITE_P(ModelSlimsOwn, Oracle, ::testing::ValuesIn(fixtures_in("msmodelslim")),
                         fixture_name);

INSTANTIATE_TEST_SUITE_P(Gguf, Oracle, ::testing::ValuesIn(fixtures_in("gguf")), fixture_name);

class GgufBlocks : public Oracle {
 protected:
  std::vector<float> logprobs(const EngineOptions& options) const {
    Engine engine = engine_on_threads(checkpoint, options);
    std::vector<float> all;
    const Output output = score(engine, expected["cases"].back());
    all.reserve(output.prompt_logprobs.size() + output.logprobs.size());
    for (const auto& place : output.prompt_logprobs) all.push_back(place.chosen.logprob);
    for (const auto& place : output.logprobs) all.push_back(place.chosen.logprob);
    return all;
  }
};

TEST_P(GgufBlocks, GiveTheSameBitsInAnyChunksAndOnAnyRanks) {
  for (const char* dtype : {"auto", "float32"}) {
    EngineOptions options{.model = {.dtype = dtype}};
    const std::vector<float> alone = logprobs(options);
    options.scheduler.max_num_batched_tokens = 7;
    options.scheduler.max_num_seqs = 2;
    options.parallel.layout.tensor = 2;
    EXPECT_EQ(logprobs(options), alone) << dtype;
  }
}

TEST_P(GgufBlocks, StayCloseWithRoundedInputs) {
  Engine engine(checkpoint, {});
  const std::vector<Json> cases = expected["cases"];
  EXPECT_LT(error_over_bf16(run_cases(engine, checkpoint, cases, /*only_scores=*/true), cases),
            kInt8OverBf16);

  // For families that bf16 itself serves badly, this is the tighter bound.
  const std::vector<float> rounded = logprobs({});
  const Json& exact = cases.back()["logprobs"];
  double total = 0;
  for (size_t i = 0; i < exact.size(); ++i) total += std::abs(rounded.at(i) - exact[i].get<double>());
  EXPECT_LT(total / exact.size(), 0.1);
}

INSTANTIATE_TEST_SUITE_P(Gguf, GgufBlocks,
                         ::testing::Values("gguf/blocks-mixture", "gguf/blocks-qwen3.5",
                                           "gguf/blocks-deepseek-v3", "gguf/blocks-nvfp4",
                                           "gguf/blocks-qwen4", "gguf/blocks-deepseek-v4",
                                           "gguf/blocks-gemma4", "gguf/blocks-gpt-oss"),
                         fixture_name);

class ShallowGgufBlocks : public GgufBlocks {};

// The last bit of a float can tip a rounding, so this holds for most tokens, and only in models of few
// layers.
TEST_P(ShallowGgufBlocks, RoundTheirInputsAsTheOpsDefine) {
  const EngineOptions options{.device = {.instruction_set = "portable"},
                              .cache = {.kv_cache_dtype = "float32"}};
  const std::vector<float> served = logprobs(options);
  const std::vector<Token> tokens = expected["cases"].back()["tokens"];
  const int length = static_cast<int>(tokens.size());
  Graph graph = open_model(checkpoint, options).graph;
  quantize_inputs(graph);
  const Capacity capacity = lone_capacity(graph, length);
  const std::vector<Row> logits =
      Evaluation(graph, capacity).run(lone_step(capacity, tokens, {0, length}), {})[0];
  int num_close = 0;
  for (int at = 0; at + 1 < length; ++at) {
    const std::vector<double> shares = scalar::softmax({logits[at].begin(), logits[at].end()});
    if (std::abs(served[at] - std::log(shares[tokens[at + 1]])) < 1e-3) ++num_close;
  }
  EXPECT_GT(2 * num_close, length);
}

INSTANTIATE_TEST_SUITE_P(Gguf, ShallowGgufBlocks,
                         ::testing::Values("gguf/blocks-qwen3.5", "gguf/blocks-deepseek-v3",
                                           "gguf/blocks-nvfp4", "gguf/blocks-qwen4",
                                           "gguf/blocks-deepseek-v4", "gguf/blocks-gemma4",
                                           "gguf/blocks-gpt-oss"),
                         fixture_name);

class SixteenBits : public Oracle {
 protected:
  double error_over_transformers_in_bfloat16(const EngineOptions& options) const {
    Engine engine(checkpoint, options);
    const std::vector<Json> cases = expected["cases"];
    return error_over_bf16(run_cases(engine, checkpoint, cases, /*only_scores=*/true), cases);
  }
};

TEST_P(SixteenBits, ErrNoMoreThanTransformersInBfloat16) {
  for (const char* dtype : {"auto", "bfloat16", "float16"}) {
    EXPECT_LT(error_over_transformers_in_bfloat16({.model = {.dtype = dtype}}), 1) << dtype;
  }
}

TEST_P(SixteenBits, ACacheOfEightIsSmallerAndErrsAsItsBitsAllow) {
  const EngineOptions narrow{.cache = {.kv_cache_dtype = "int8"}};
  // A latent's error reaches every head, and a rounding may choose other keys. There the measure is fp8,
  // which has four bits fewer than bf16.
  const Config config = text_config(checkpoint.config);
  const bool is_touchy = config.has("kv_lora_rank") || config.has("index_topk");
  EXPECT_LT(error_over_transformers_in_bfloat16(narrow), is_touchy ? 1 << 4 : kInt8OverBf16);
  const Model model = open_model(checkpoint, narrow);
  EXPECT_LT(cache_bytes_per_token(model, narrow), cache_bytes_per_token(model, {}));
}

INSTANTIATE_TEST_SUITE_P(Families, SixteenBits, ::testing::ValuesIn(fixtures_in("models")), fixture_name);

}  // namespace
}  // namespace moraine::testing
