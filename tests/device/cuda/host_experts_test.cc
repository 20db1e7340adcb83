#include "device/host_experts.h"

#include <fstream>
#include <numeric>

#include "device/cuda/engines.h"

#include "device/cuda/gpu.h"
#include "device/cuda/streaming_choice.h"
#include "device/table/devices.h"
#include "engine/memory/deployment.h"
#include "engine/memory/expert_offload.h"
#include "engine/memory/model_sizes.h"
#include "engine/open_model.h"
#include "engine/weights/expert_split.h"
#include "support/errors.h"

// Routed experts on the host and the rest on the GPU, against what transformers gave.
namespace moraine::testing {
namespace {

constexpr int kAllLayers = HostExpertOptions::kAllLayers;

EngineOptions beside_gpu(const HostExpertOptions& experts,
                         EngineOptions options = {.model = {.dtype = "float32"}}) {
  options.device.host_experts = experts;
  options.device.threads = 2;
  return on_gpu(options);
}

class SplitFixture {
 public:
  explicit SplitFixture(const std::filesystem::path& folder)
      : checkpoint(
            open_checkpoint(std::filesystem::exists(folder / "model.gguf") ? folder / "model.gguf" : folder,
                            {.tokenizer = false})) {
    const Json expected = read_json(folder / "expected.json");
    std::ranges::copy_if(expected["cases"], std::back_inserter(cases),
                         [](const Json& one) { return one["tokens"].size() < 100; });
  }

  void expect_transformers(Engine& engine) const {
    const std::vector<Output> outputs = run_cases(engine, checkpoint, cases);
    ASSERT_FALSE(outputs.empty());
    for (size_t i = 0; const Json& one : cases) {
      const Output& output = outputs[i++];
      ASSERT_EQ(Json(output.tokens), one["greedy"]) << output.error;
      for (size_t at = 0; const double logprob : one["logprobs"]) {
        ASSERT_NEAR(output.prompt_logprobs.at(at++).chosen.logprob, logprob, 1e-3) << "position " << at;
      }
    }
  }

  HostExpertCounts counts_with(const EngineOptions& options) const {
    Engine engine(checkpoint, options);
    expect_transformers(engine);
    return engine.stats().host_experts;
  }

  // Half of what all experts take on the GPU, padding included.
  int64_t half_of_experts(EngineOptions options = beside_gpu({})) const {
    options.device.host_experts.copy_bytes = 0;
    ThreadPool pool(1);
    const auto gpu = cuda::open_gpu({pool, options.device, options.model.is_exact()});
    Graph graph = runnable_model(checkpoint, options).graph;
    const auto bytes = [&] {
      return weight_bytes(graph) + gpu->working_bytes(graph, {.cache_groups = {{kRecurrent}}});
    };
    const int64_t whole = bytes();
    leave_experts_on_host(graph, kAllLayers);
    return (whole - bytes()) / 2;
  }

  const Checkpoint checkpoint;
  std::vector<Json> cases;
};

class HostExpertsOf : public ::testing::TestWithParam<std::string> {
 protected:
  const SplitFixture model{fixture(GetParam())};
};

TEST_P(HostExpertsOf, MatchTransformersBesideHotOnes) {
  const HostExpertCounts counts = model.counts_with(beside_gpu({kAllLayers, model.half_of_experts(), 0}));
  EXPECT_GT(counts.num_on_host, 0);
  EXPECT_GT(counts.num_hot, 0);
  EXPECT_EQ(counts.num_streamed, 0);
}

TEST_P(HostExpertsOf, MatchTransformersWhenStreamed) {
  const HostExpertCounts counts = model.counts_with(beside_gpu({kAllLayers, model.half_of_experts(), 16}));
  EXPECT_GT(counts.num_streamed, counts.num_on_host);
  EXPECT_GT(counts.num_hot, 0);
}

INSTANTIATE_TEST_SUITE_P(Families, HostExpertsOf,
                         ::testing::Values("models/deepseek-v3", "models/qwen3-next", "models/gemma4-moe",
                                           "models/deepseek-v4"),
                         fixture_name);
INSTANTIATE_TEST_SUITE_P(Schemes, HostExpertsOf,
                         ::testing::Values("quantized/modelslim-moe", "quantized/fp8-moe",
                                           "quantized/awq-moe", "quantized/gpt-oss-mxfp4",
                                           "gguf/blocks-deepseek-v3"),
                         fixture_name);

class HostExpertsTest : public ::testing::Test {
 protected:
  const SplitFixture model{fixture("models/qwen3-moe-wide")};
  const SplitFixture with_shared{fixture("models/deepseek-v3")};
};

int64_t sum_of_loads(const std::vector<int64_t>& loads) {
  return std::accumulate(loads.begin(), loads.end(), int64_t{0});
}

TEST_F(HostExpertsTest, AllRunThereInGraphsAndEagerly) {
  Engine engine(with_shared.checkpoint, beside_gpu({kAllLayers, 0}));
  with_shared.expect_transformers(engine);
  const EngineStats stats = engine.stats();
  EXPECT_GT(stats.num_replays.at(4), 0);
  EXPECT_GT(stats.num_eager_steps, 0);
  EXPECT_EQ(stats.host_experts.num_on_host,
            sum_of_loads(stats.expert_tokens.at(1)) + sum_of_loads(stats.expert_tokens.at(2)));
  EXPECT_EQ(stats.host_experts.num_hot + stats.host_experts.num_streamed, 0);
}

// As in llama.cpp, the dense first layer counts.
TEST_F(HostExpertsTest, TheFirstLayersRunThere) {
  Engine engine(with_shared.checkpoint, beside_gpu({2, 0}));
  Engine whole(with_shared.checkpoint, beside_gpu({}));
  with_shared.expect_transformers(engine);
  with_shared.expect_transformers(whole);
  const EngineStats stats = engine.stats();
  EXPECT_EQ(stats.host_experts.num_on_host, sum_of_loads(stats.expert_tokens.at(1)));
  EXPECT_EQ(stats.expert_tokens, whole.stats().expert_tokens);
  EXPECT_EQ(whole.stats().host_experts.num_on_host, 0);
}

TEST_F(HostExpertsTest, AGraphGivesTheBitsOfEagerSteps) {
  Request request = greedy_request({5, 9, 2}, 3);  // which ends before any expert moves
  request.logprobs = 3;
  EngineOptions options = beside_gpu({kAllLayers, with_shared.half_of_experts(), 0});
  options.graphs.capture_sizes = {1, 3};
  Engine replaying(with_shared.checkpoint, options);
  options.graphs = {.enforce_eager = true};
  Engine eager(with_shared.checkpoint, options);
  EXPECT_EQ(generate(replaying, request).logprobs, generate(eager, request).logprobs);
  EXPECT_EQ(replaying.stats().num_eager_steps, 0);
  EXPECT_GT(replaying.stats().host_experts.num_hot, 0);
  EXPECT_GT(replaying.stats().host_experts.num_on_host, 0);
}

TEST_F(HostExpertsTest, TheMostUsedMoveToTheGpuWhileItServes) {
  Engine engine(model.checkpoint, beside_gpu({kAllLayers, model.half_of_experts(), 0}));
  const auto routes_on_host = [&] {
    const int64_t before = engine.stats().host_experts.num_on_host;
    EXPECT_EQ(generate(engine, greedy_request({7}, 1)).tokens.size(), 1);
    return engine.stats().host_experts.num_on_host - before;
  };
  ASSERT_GT(routes_on_host(), 0);
  for (int round = 0; round < 10'000 && routes_on_host() > 0;) ++round;
  EXPECT_EQ(routes_on_host(), 0);
  EXPECT_GT(engine.stats().host_experts.num_moves, 0);
  EXPECT_EQ(engine.stats().num_eager_steps, 0);
  model.expect_transformers(engine);
}

// Each way is tried once before the clock has a say.
TEST_F(HostExpertsTest, ALongStepTriesBothWaysWithNoFlag) {
  EngineOptions options = beside_gpu({kAllLayers, model.half_of_experts()});
  options.scheduler.max_num_batched_tokens = 64;
  options.cache.enable_prefix_caching = false;
  Engine engine(model.checkpoint, options);
  Request request = greedy_request(std::vector<Token>(64), 1);
  std::iota(request.prompt.begin(), request.prompt.end(), 3);
  const Output on_host = generate(engine, request);
  EXPECT_EQ(engine.stats().host_experts.num_streamed, 0);
  EXPECT_EQ(generate(engine, request).tokens, on_host.tokens);
  EXPECT_GT(engine.stats().host_experts.num_streamed, 0);
}

TEST(HostExpertsStreaming, TheFasterWayWinsAndTheOtherIsTriedAgain) {
  cuda::StreamingChoice choice(std::nullopt);
  const auto count_streamed = [&](int num_tokens, double streaming_seconds) {
    int count = 0;
    for (int layer = 0; layer < 1000; ++layer) {
      const bool streams = choice.streams(num_tokens);
      choice.record(num_tokens, streams, streams ? streaming_seconds : num_tokens / 1000.0);
      count += streams ? 1 : 0;
    }
    return count;
  };
  EXPECT_FALSE(choice.may_stream(8));
  EXPECT_LT(count_streamed(250, 1), 10);
  EXPECT_GT(count_streamed(4000, 1), 990);
  EXPECT_GT(count_streamed(250, 0.1), 700);  // the system has cached the checkpoint by now
  EXPECT_FALSE(cuda::StreamingChoice(0).may_stream(4000));
}

TEST_F(HostExpertsTest, AModelThatDoesNotFitIsSplitWithNoFlag) {
  EngineOptions options = beside_gpu({.copy_bytes = 0});
  ThreadPool pool(1);
  const auto open_with = [&](double share) {
    options.device.memory_utilization = share;
    return cuda::open_gpu({pool, options.device, /*is_exact=*/true});
  };
  const int64_t of_quarter = open_with(0.25)->usable_bytes();
  const double total_bytes = 4.0 * static_cast<double>(open_with(0.5)->usable_bytes() - of_quarter);
  const Model whole = runnable_model(model.checkpoint, options);
  const auto gpu = open_with(0.5);
  const Deployment deployment =
      plan_deployment(whole, options, plan_memory(whole, options, budget_of(*gpu, options)));
  const int64_t needed =
      weight_bytes(whole) + gpu->working_bytes(whole.graph, deployment.capacity) + deployment.cache_bytes;

  const int64_t too_little = needed - model.half_of_experts() / 2;
  options.device.memory_utilization = 0.25 + static_cast<double>(too_little - of_quarter) / total_bytes;
  Engine engine(model.checkpoint, options);
  model.expect_transformers(engine);
  EXPECT_EQ(engine.stats().host_experts.num_on_host, sum_of_loads(engine.stats().expert_tokens.at(0)));

  options.device.host_experts.num_layers = 0;
  EXPECT_THAT([&] { Engine(model.checkpoint, options); }, fails_with("does not fit"));
}

TEST(HostExpertsPlan, LeavesRoomForARequestAndForTheHottest) {
  constexpr int64_t kGibibyte = 1 << 30;
  const TempDir folder;
  folder.write("config.json", R"({
    "model_type": "qwen3_moe", "torch_dtype": "bfloat16", "num_hidden_layers": 48, "hidden_size": 2048,
    "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128, "intermediate_size": 6144,
    "moe_intermediate_size": 6144, "num_experts": 16, "num_experts_per_tok": 2, "vocab_size": 151936,
    "max_position_embeddings": 40960})");
  const Checkpoint checkpoint = open_checkpoint(folder.path(), {.tokenizer = false, .weights = false});
  EngineOptions options{
      .device = {.name = "cuda"}, .model = {.dummy_weights = true}, .parallel = {.platform = "cuda"}};
  Model model = runnable_model(checkpoint, options);
  const auto count_layers = [&](int64_t usable_bytes) {
    offload_experts_to_fit(model, options, {usable_bytes});
    return expert_split(model).layers.size();
  };
  // Each layer's experts take 1.125 GiB, the other weights 2.9, and 4096 tokens 0.375.
  EXPECT_EQ(count_layers(58 * kGibibyte), 0);
  EXPECT_EQ(count_layers(50 * kGibibyte), 2 * 7);
  EXPECT_EQ(count_layers(20 * kGibibyte), 48);
  MemoryPlan room = plan_memory(model, options, {20 * kGibibyte});
  EXPECT_NEAR(room.expert_copy_bytes, 0.75 * (20 * kGibibyte - weight_bytes(model)), 0.25 * kGibibyte);

  options.cache.kv_cache_memory_bytes = 16 * kGibibyte;
  room = plan_memory(model, options, {20 * kGibibyte});
  EXPECT_NEAR(room.expert_copy_bytes, 4 * kGibibyte - weight_bytes(model), 0.25 * kGibibyte);

  options.cache = {};
  options.device.host_experts.copy_bytes = 0;
  EXPECT_EQ(count_layers(50 * kGibibyte), 7);
  EXPECT_EQ(count_layers(2 * kGibibyte), 48);
  EXPECT_THAT([&] { plan_memory(model, options, {2 * kGibibyte}); },
              fails_with("too large", "without the experts on the host"));
  options.device.host_experts.copy_bytes = 30 * kGibibyte;
  EXPECT_THAT([&] { plan_memory(model, options, {20 * kGibibyte}); }, fails_with("--gpu-expert-bytes"));
}

TEST(HostExpertsTables, LieBesideTheExpertsAndAreReadFromThere) {
  const SplitFixture model(fixture("models/qwen4-exp"));
  const EngineOptions options = beside_gpu({kAllLayers, 0});
  EXPECT_GT(model.counts_with(options).num_on_host, 0);

  const Model whole = runnable_model(model.checkpoint, beside_gpu({0}));
  const Model rest = runnable_model(model.checkpoint, options);
  const ExpertSplit split = expert_split(rest);
  EXPECT_EQ(expert_split(whole).table_bytes, 0);
  EXPECT_GT(split.table_bytes, 0);
  EXPECT_EQ(weight_bytes(rest), weight_bytes(whole) - split.host_bytes - split.table_bytes);
  EXPECT_THAT([&] { place_host_experts(rest, options, split.table_bytes - 1); }, fails_with("n-gram tables"));
}

TEST_F(HostExpertsTest, SixteenBitsErrNoMoreThanTransformersInBfloat16) {
  const EngineOptions narrow{.model = {.dtype = "bfloat16"}};
  Engine engine(with_shared.checkpoint,
                beside_gpu({kAllLayers, with_shared.half_of_experts(beside_gpu({}, narrow)), 48}, narrow));
  EXPECT_LT(
      error_over_bf16(run_cases(engine, with_shared.checkpoint, with_shared.cases, /*only_scores=*/true),
                      with_shared.cases),
      1);
  EXPECT_GT(engine.stats().host_experts.num_hot, 0);
  EXPECT_GT(engine.stats().host_experts.num_on_host, 0);
}

// Quantised inputs, for blocks and for w4a8, make the bits depend on which kernels ran.
TEST(HostExpertsKernels, AreThoseOfTheCpuDevice) {
  for (const auto& [name, quantization] :
       {std::pair("gguf/blocks-deepseek-v3", ""), {"models/qwen3-moe-wide", "w4a8"}}) {
    SCOPED_TRACE(name);
    const SplitFixture model(fixture(name));
    const EngineOptions on_cpu{.model = {.quantization = quantization}};
    const auto result_of = [&](const EngineOptions& options) {
      const Graph graph = runnable_model(model.checkpoint, options).graph;
      const ExpertLayer layer = expert_layers(graph).front();
      ThreadPool pool(2);
      const auto host = host_device().open({pool});
      std::vector<float> x(graph.type(layer.x).width);
      for (size_t i = 0; i < x.size(); ++i) x[i] = std::sin(static_cast<float>(i));
      std::vector<Choice> routes(graph.type(layer.routes).copies, {-1, 1});
      routes.back() = {1, 0.5F};
      std::vector<float> sums(x.size());
      host->load_experts(cut_out(graph, {&layer, 1}), 1)->run(0, x, routes, sums);
      return sums;
    };
    EXPECT_THAT(result_of(on_cpu), ::testing::Contains(::testing::Ne(0)));
    EXPECT_EQ(result_of(on_gpu(on_cpu)), result_of(on_cpu));
  }
}

TEST(HostExpertsDrafts, AreThoseOfTheCpu) {
  const Checkpoint checkpoint = open_checkpoint(fixture("drafting/deepseek-v3"));
  const Json one = read_json(checkpoint.folder / "expected.json")["cases"][0];
  const EngineOptions options{.model = {.dtype = "float32"},
                              .speculation = fixed({Speculation::Method::mtp, 2})};
  Engine cpu(checkpoint, options);
  Engine split(checkpoint, beside_gpu({kAllLayers}, options));
  for (Engine* engine : {&cpu, &split}) {
    EXPECT_EQ(Json(generate(*engine, greedy_request(one["prompt"], one["greedy"].size())).tokens),
              one["greedy"]);
  }
  const EngineStats stats = split.stats();
  ASSERT_GT(cpu.stats().speculation.num_accepted[1], 0);
  EXPECT_EQ(stats.speculation.num_accepted, cpu.stats().speculation.num_accepted);
  EXPECT_EQ(stats.expert_tokens, cpu.stats().expert_tokens);
  int64_t num_routes = 0;
  for (const auto& [layer, loads] : stats.expert_tokens) num_routes += sum_of_loads(loads);
  EXPECT_EQ(stats.host_experts.num_on_host + stats.host_experts.num_hot, num_routes);
}

TEST_F(HostExpertsTest, MayBeMappedFromTheWeightCache) {
  const TempDir folder;
  EngineOptions options = beside_gpu({kAllLayers, 0});
  options.weights = {.memory_bytes = 0, .cache_dir = folder.path()};
  EXPECT_GT(model.counts_with(options).num_on_host, 0);
  EXPECT_FALSE(std::filesystem::is_empty(folder.path()));
}

TEST_F(HostExpertsTest, ACheckpointThatChangesIsReadNoMore) {
  const TempDir folder;
  folder.copy_fixture("models/qwen3-moe-wide");
  const SplitFixture copy(folder.path());
  Engine engine(copy.checkpoint, beside_gpu({kAllLayers, copy.half_of_experts(), 16}));
  const std::filesystem::path weights = folder.path() / "model.safetensors";
  const std::string zeros(file_size(weights) + 1, '\0');
  std::ofstream(weights, std::ios::in | std::ios::binary) << zeros;
  copy.expect_transformers(engine);
  EXPECT_EQ(engine.stats().host_experts.num_streamed + engine.stats().host_experts.num_moves, 0);
}

TEST_F(HostExpertsTest, WhatCannotWorkIsRefused) {
  EngineOptions options = beside_gpu({kAllLayers});
  options.parallel.layout.tensor = 2;
  EXPECT_THAT([&] { Engine(model.checkpoint, options); }, fails_with("--cpu-moe is for one GPU", "-tp"));
  options = {.device = {.name = "ascend", .host_experts = {1}}, .cache = {.block_size = 128}};
  EXPECT_THAT([&] { Engine(model.checkpoint, options); }, fails_with("--n-cpu-moe is for --device cuda"));
  options = beside_gpu({kAllLayers});
  options.model.lora_modules = {{"tuned", fixture("lora/qwen3-moe-wide")}};
  EXPECT_THAT([&] { Engine(model.checkpoint, options); }, fails_with("adapter changes the routed experts"));
}

}  // namespace
}  // namespace moraine::testing
