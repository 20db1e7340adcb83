#include <numeric>
#include <valarray>

#include "device/cuda/engines.h"
#include "engine/dtypes.h"
#include "engine/open_model.h"
#include "models/expected.h"
#include "support/errors.h"

// Whole models through the engine, against what transformers gave.
namespace moraine::testing {
namespace {

class GpuModel : public ::testing::TestWithParam<std::string> {
 protected:
  // The longest cases would take most of the time, and the op suite has long contexts.
  std::vector<Json> short_cases() const {
    std::vector<Json> cases = expected.value("image_cases", Json::array());
    cases.resize(std::min<size_t>(cases.size(), 1));
    std::ranges::copy_if(expected["cases"], std::back_inserter(cases),
                         [](const Json& one) { return one["tokens"].size() < 100; });
    return cases;
  }

  void expect_transformers(Engine& engine) const {
    const std::vector<Output> outputs = run_cases(engine, checkpoint, short_cases());
    ASSERT_FALSE(outputs.empty());
    for (size_t i = 0; const Json& one : short_cases()) {
      const Output& output = outputs[i++];
      ASSERT_EQ(Json(output.tokens), one["greedy"]) << output.error;
      for (size_t at = 0; const double logprob : one["logprobs"]) {
        ASSERT_NEAR(output.prompt_logprobs.at(at++).chosen.logprob, logprob, 1e-3) << "position " << at;
      }
    }
  }

  const Checkpoint checkpoint = open_checkpoint(fixture(GetParam()));
  const Json expected = read_expected(GetParam());
};

TEST_P(GpuModel, Float32IsWithinAThousandth) {
  Engine engine(checkpoint, on_gpu({.model = {.dtype = "float32"}}));
  expect_transformers(engine);
  EXPECT_GT(engine.stats().num_replays[4], 0);
  EXPECT_GT(engine.stats().num_eager_steps, 0);
}

INSTANTIATE_TEST_SUITE_P(Families, GpuModel, ::testing::ValuesIn(fixtures_in("models")), fixture_name);
INSTANTIATE_TEST_SUITE_P(Schemes, GpuModel, ::testing::ValuesIn(fixtures_in("quantized")), fixture_name);
INSTANTIATE_TEST_SUITE_P(Vision, GpuModel, ::testing::ValuesIn(fixtures_in("vision")), fixture_name);

// The other GGUF files hold floats, and come to the graphs above.
std::vector<std::string> fixtures_of_blocks() {
  std::vector<std::string> names = fixtures_in("gguf");
  std::erase_if(names, [](const std::string& name) { return !name.starts_with("gguf/blocks-"); });
  return names;
}

INSTANTIATE_TEST_SUITE_P(Gguf, GpuModel, ::testing::ValuesIn(fixtures_of_blocks()), fixture_name);

class GpuCodedWeights : public GpuModel {};

// Both round inputs to bf16. Over 43 tokens or more, three standard errors of their ratio are under a half.
TEST_P(GpuCodedWeights, ErrAsTransformersDoesInBfloat16) {
  Engine engine(checkpoint, on_gpu({}));
  const std::vector<Json> cases = short_cases();
  EXPECT_LT(error_over_bf16(run_cases(engine, checkpoint, cases, /*only_scores=*/true), cases), 1.5);
}

INSTANTIATE_TEST_SUITE_P(Gguf, GpuCodedWeights, ::testing::ValuesIn(fixtures_of_blocks()), fixture_name);
INSTANTIATE_TEST_SUITE_P(Schemes, GpuCodedWeights,
                         ::testing::Values("quantized/awq-moe", "quantized/gptq-act-order-moe",
                                           "quantized/gpt-oss-mxfp4", "quantized/modelopt-nvfp4-moe",
                                           "quantized/deepseek-v4-fp4"),
                         fixture_name);

TEST(GpuLimits, AreNamedBeforeLoading) {
  const TempDir folder;
  Json config = read_json(fixture("models/deepseek-v32/config.json"));
  config["index_topk"] = 4097;
  folder.write("config.json", config.dump());
  const Checkpoint checkpoint = open_checkpoint(folder.path(), {.tokenizer = false, .weights = false});
  EXPECT_THAT([&] { Engine(checkpoint, on_gpu({.model = {.dummy_weights = true}})); },
              fails_with("select_keys has no CUDA kernel for 4097 keys", "--device cpu"));
}

TEST(GpuCache, HoldsNoIntegersOfItsOwn) {
  const Checkpoint checkpoint = open_checkpoint(fixture("models/qwen3"));
  EXPECT_EQ(cache_element(open_model(checkpoint, on_gpu({})), on_gpu({})), Element::f16);
  EXPECT_THAT([&] { open_model(checkpoint, on_gpu({.cache = {.kv_cache_dtype = "int8"}})); },
              fails_with("--kv-cache-dtype", "--device cuda"));
}

class GpuSixteenBits : public GpuModel {
 protected:
  void expect_less_error_than_transformers(int num_ranks) const {
    Engine engine = engine_on_threads(
        checkpoint, on_gpu({.model = {.dtype = "bfloat16"}, .parallel = {.layout = {num_ranks}}}));
    // Tiny Gemmas blow up a rounding at a few positions, one of which can outweigh all the short cases.
    const std::vector<Json> cases =
        GetParam().starts_with("models/gemma4") ? expected["cases"].get<std::vector<Json>>() : short_cases();
    EXPECT_LT(error_over_bf16(run_cases(engine, checkpoint, cases, /*only_scores=*/true), cases), 1);
  }
};

TEST_P(GpuSixteenBits, ErrNoMoreThanTransformersInBfloat16) { expect_less_error_than_transformers(1); }

TEST_P(GpuSixteenBits, NorDoTwoRanksThatAllReduce) {
  if (!has_gpus(2)) GTEST_SKIP() << "it takes 2 GPUs";
  expect_less_error_than_transformers(2);
}

INSTANTIATE_TEST_SUITE_P(Families, GpuSixteenBits, ::testing::ValuesIn(fixtures_in("models")), fixture_name);

class GpuExchanges : public GpuModel {};

// Beside those there are only the exchanges of the vocabulary, which is sharded at both ends.
TEST_P(GpuExchanges, ALayerMakesTwoAllReduces) {
  const Model model = runnable_model(checkpoint, on_gpu({.parallel = {.layout = {2}}}), /*rank=*/1);
  const Graph& graph = model.graph;
  std::vector<std::string> exchanges;
  for (const Node& node : graph.nodes) {
    if (!traits_of(node.op).is_exchange) continue;
    exchanges.push_back(
        fmt::format("{} {}", traits_of(node.op).name, dtype_name(graph.type(node.outputs[0]).element)));
  }
  std::vector<std::string> expected(size_t{2} * model.shape.num_layers, "all_reduce BF16");
  expected.insert(expected.begin(), "gather_embeddings F32");
  expected.emplace_back("gather_columns F32");
  EXPECT_EQ(exchanges, expected);
}

// Without those that have more to share: a norm across all heads, a second table, or a norm on each of two
// MLPs.
std::vector<std::string> fixtures_with_plain_layers() {
  std::vector<std::string> names = fixtures_in("models");
  std::erase_if(names, [](const std::string& name) {
    return std::ranges::any_of(
        std::array{"minimax-m2", "gemma4-per-layer", "qwen4-exp", "qwen4-moe", "gemma4-moe"},
        [&](const char* family) { return name.find(family) != std::string::npos; });
  });
  return names;
}

INSTANTIATE_TEST_SUITE_P(Families, GpuExchanges, ::testing::ValuesIn(fixtures_with_plain_layers()),
                         fixture_name);

class GpuRanks : public GpuModel {};

TEST_P(GpuRanks, TensorAndDataRanksMatchTransformers) {
  if (!has_gpus(4)) GTEST_SKIP() << "it takes 4 GPUs";
  Engine engine =
      engine_on_threads(checkpoint, on_gpu({.model = {.dtype = "float32"}, .parallel = {.layout = {2, 2}}}));
  expect_transformers(engine);
}

TEST_P(GpuRanks, PipelineStagesMatchTransformers) {
  if (!has_gpus(4)) GTEST_SKIP() << "it takes 4 GPUs";
  Engine engine = engine_on_threads(
      checkpoint, on_gpu({.model = {.dtype = "float32"}, .parallel = {.layout = {2}, .num_stages = 2}}));
  expect_transformers(engine);
}

TEST_P(GpuRanks, ExpertsInOneGroupMatchTransformers) {
  if (!has_gpus(2)) GTEST_SKIP() << "it takes 2 GPUs";
  Engine engine = engine_on_threads(
      checkpoint, on_gpu({.model = {.dtype = "float32"}, .parallel = {.layout = {2, 1, true}}}));
  expect_transformers(engine);
}

INSTANTIATE_TEST_SUITE_P(Cuda, GpuRanks,
                         ::testing::Values("models/deepseek-v3", "quantized/modelslim-moe",
                                           "vision/qwen3.5-moe", "models/qwen4-exp",
                                           "quantized/deepseek-v4-fp4", "quantized/gptq-act-order-moe",
                                           "gguf/blocks-gpt-oss"),
                         fixture_name);

class GpuDispatch : public GpuModel {};

// Nodes of 3 ranks and of 1, and steps in which a group is idle.
TEST_P(GpuDispatch, EveryDispatcherGivesTheSameBits) {
  if (!has_gpus(4)) GTEST_SKIP() << "it takes 4 GPUs";
  std::optional<Output> first;
  Engine alone(checkpoint, {.model = {.dtype = "float32"}});
  Request request = greedy_request({5, 9, 2, 77, 31, 8, 6, 100, 3}, 3);
  request.logprobs = 2;
  const Output on_cpu = generate(alone, request);
  for (size_t method = 0; method < kDispatchMethodNames.size(); ++method) {
    SCOPED_TRACE(kDispatchMethodNames[method]);
    Engine engine = engine_on_threads(
        checkpoint, on_gpu({.model = {.dtype = "float32"},
                            .parallel = {.layout = {2, 2, true},
                                         .moe_dispatcher = static_cast<DispatchMethod>(method),
                                         .mc2_capacity = 48,
                                         .ranks_per_node = 3}}));
    const Output output = generate(engine, request);
    ASSERT_EQ(output.tokens, on_cpu.tokens) << output.error;
    EXPECT_NEAR(output.logprobs.back().chosen.logprob, on_cpu.logprobs.back().chosen.logprob, 1e-3);
    EXPECT_EQ(output.logprobs, (first = first.value_or(output))->logprobs);
    const EngineStats stats = engine.stats();
    EXPECT_EQ(stats.num_dispatches[method], 3);
    EXPECT_EQ(stats.expert_tokens, alone.stats().expert_tokens);
    EXPECT_GT(stats.dispatch_traffic.inter_node, 0);
    expect_transformers(engine);
  }
}

INSTANTIATE_TEST_SUITE_P(Cuda, GpuDispatch,
                         ::testing::Values("models/qwen3-moe-wide", "quantized/modelslim-deepseek"),
                         fixture_name);

// The fixtures' heads have odd sizes, which keep them off the attention on tensor cores.
TEST(GpuShapes, OfPublishedModelsGiveTheLogprobsOfTheCpu) {
  const TempDir folder;
  folder.write("config.json", R"({
    "architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "torch_dtype": "bfloat16", "vocab_size": 512,
    "hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 2, "max_position_embeddings": 128,
    "num_attention_heads": 8, "num_key_value_heads": 1, "head_dim": 128})");
  const Checkpoint checkpoint = open_checkpoint(folder.path(), {.tokenizer = false, .weights = false});
  Request request = greedy_request(std::vector<Token>(50), 1);
  std::iota(request.prompt.begin(), request.prompt.end(), 100);
  request.prompt_logprobs = 0;
  const auto scores = [&](const EngineOptions& options) {
    Engine engine(checkpoint, options);
    std::valarray<double> logprobs(request.prompt.size() - 1);
    const Output output = generate(engine, request);
    for (size_t i = 0; i < logprobs.size(); ++i) logprobs[i] = output.prompt_logprobs.at(i).chosen.logprob;
    return logprobs;
  };
  // A few roundings to bf16 in each layer, relative to how far apart the log-probabilities lie.
  const std::valarray<double> on_cpu = scores({.model = {.dummy_weights = true}});
  EXPECT_LT(std::abs(scores(on_gpu({.model = {.dummy_weights = true}})) - on_cpu).max(),
            4 * 0x1p-8 * (on_cpu.max() - on_cpu.min()));
}

TEST(GpuDrafts, AreThoseOfTheCpu) {
  const Checkpoint checkpoint = open_checkpoint(fixture("drafting/deepseek-v3"));
  const Json one = read_json(checkpoint.folder / "expected.json")["cases"][0];
  const EngineOptions options{.model = {.dtype = "float32"},
                              .speculation = fixed({Speculation::Method::mtp, 2})};
  Engine cpu(checkpoint, options);
  Engine gpu(checkpoint, on_gpu(options));
  for (Engine* engine : {&cpu, &gpu}) {
    EXPECT_EQ(Json(generate(*engine, greedy_request(one["prompt"], one["greedy"].size())).tokens),
              one["greedy"]);
  }
  ASSERT_GT(cpu.stats().speculation.num_accepted[1], 0);
  EXPECT_EQ(gpu.stats().speculation.num_accepted, cpu.stats().speculation.num_accepted);
}

// The first two are drawn on the GPU, and the others from logits that it hands over.
TEST(GpuDraws, AreThoseOfTheCpu) {
  const Checkpoint checkpoint = open_checkpoint(fixture("models/llama"));
  std::vector<Request> requests(
      4, {.prompt = {3, 4, 5}, .sampling = {.temperature = 2, .seed = 11}, .max_tokens = 6});
  requests[1].sampling = {.temperature = 1.5F, .min_p = 0.01F, .seed = 5, .choice = 1};
  requests[1].logprobs = 1;
  requests[2].sampling.repetition_penalty = 3;
  requests[3].sampling.logit_bias = {{7, 9}};
  Engine cpu(checkpoint, {.model = {.dtype = "float32"}});
  Engine gpu(checkpoint, on_gpu({.model = {.dtype = "float32"}}));
  std::vector<std::future<Output>> futures = start_together(gpu, requests);
  for (size_t i = 0; i < requests.size(); ++i) {
    EXPECT_EQ(futures[i].get().tokens, generate(cpu, requests[i]).tokens) << i;
  }
}

}  // namespace
}  // namespace moraine::testing
