#include "device/ascend/npus.h"
#include "engine/open_model.h"
#include "graph/lone_capacity.h"
#include "support/errors.h"
#include "support/fixture_cases.h"

// Whole models through the engine, against what transformers gave.
namespace moraine::testing {
namespace {

using enum DispatchMethod;

class NpuModel : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!is_310p() || !GetParam().starts_with("aligned/deepseek")) return;
    EXPECT_THAT([&] { Engine(checkpoint, on_npu({})); }, fails_with("multi_head_latent_attention", "310P"));
    GTEST_SKIP() << "310P has no attention over latents";
  }

  // Returns what the engine counted.
  EngineStats expect_close_to_transformers(const EngineOptions& options) const {
    std::vector<Json> cases = expected["cases"];
    for (const Json& one : expected.value("image_cases", Json::array())) cases.push_back(one);
    Engine engine = engine_on_threads(checkpoint, on_npu(options));
    const std::vector<Output> outputs = run_cases(engine, checkpoint, cases);
    for (size_t i = 0; i < cases.size(); ++i) {
      EXPECT_EQ(outputs[i].error, "");
      EXPECT_EQ(outputs[i].tokens.at(0), cases[i]["greedy"][0]) << i;
      // In W8A8 a flipped code can outweigh the gap that the later choices have.
      if (GetParam().ends_with("w8a8")) continue;
      EXPECT_EQ(Json(outputs[i].tokens), cases[i]["greedy"]) << i;
    }
    const double error = error_over_bf16(outputs, cases);
    RecordProperty("error_over_bf16", fmt::format("{:.2f}", error));
    EXPECT_LT(error, 2);
    return engine.stats();
  }

  const Checkpoint checkpoint = open_checkpoint(fixture(GetParam()));
  const Json expected = read_json(checkpoint.folder / "expected.json");
};

TEST_P(NpuModel, InBfloat16ErrsAtMostTwiceAsMuchAsTransformers) {
  if (is_310p()) {
    EXPECT_THAT([&] { Engine(checkpoint, on_npu({.model = {.dtype = "bfloat16"}})); },
                fails_with("bfloat16", "310p"));
    return;
  }
  const EngineStats stats = expect_close_to_transformers({.model = {.dtype = "bfloat16"}});
  EXPECT_FALSE(stats.num_replays.empty());
  EXPECT_GT(stats.num_eager_steps, 0);
}

TEST_P(NpuModel, InFloat16Too) { expect_close_to_transformers({.model = {.dtype = "float16"}}); }

TEST_P(NpuModel, AndWithWholeStepsInOneGraphSize) {
  expect_close_to_transformers({.graphs = {.capture_sizes = {48}}});
}

TEST_P(NpuModel, AndOnTwoTensorRanks) {
  if (!has_npus(2)) GTEST_SKIP() << "it takes 2 NPUs";
  if (is_310p() && checkpoint.config.has("moe_intermediate_size")) {
    GTEST_SKIP() << "half an expert is too narrow for 310P";
  }
  expect_close_to_transformers({.parallel = {.layout = {2}}});
}

INSTANTIATE_TEST_SUITE_P(Aligned, NpuModel, ::testing::ValuesIn(fixtures_in("aligned")), fixture_name);

class NpuDispatch : public NpuModel {
 protected:
  void expect_dispatcher(Layout layout, std::optional<DispatchMethod> forced, DispatchMethod used) const {
    if (!has_npus(layout.num_ranks())) GTEST_SKIP() << "it takes " << layout.num_ranks() << " NPUs";
    const EngineStats stats =
        expect_close_to_transformers({.parallel = {.layout = layout, .moe_dispatcher = forced}});
    EXPECT_GT(stats.num_dispatches[static_cast<int>(used)], 0);
  }
};

// There are fewer cases than replicas at times, so some step without tokens.
TEST_P(NpuDispatch, AllGather) {
  for (const Layout layout : {Layout{2, 1, true}, {1, 3, true}, {2, 2, true}}) {
    expect_dispatcher(layout, allgather, allgather);
  }
}

TEST_P(NpuDispatch, StaysWithinEachPipelineStage) {
  if (!has_npus(8)) GTEST_SKIP() << "it takes 8 NPUs";
  expect_close_to_transformers({.parallel = {.layout = {2, 2, true}, .num_stages = 2}});
}

TEST_P(NpuDispatch, All2AllV) {
  if (is_310p()) GTEST_SKIP() << "310P has AllGather only";
  for (const Layout layout : {Layout{2, 1, true}, {1, 3, true}, {2, 2, true}}) {
    expect_dispatcher(layout, all2allv, all2allv);
  }
}

// Only A2's operator takes rows as narrow as these.
TEST_P(NpuDispatch, Mc2WhereItsOperatorTakesTheModel) {
  expect_dispatcher({2, 2, true}, mc2, ascend::detect_soc() == Platform::a2 ? mc2 : allgather);
}

TEST_P(NpuDispatch, HierarchicalMc2IsTheRuleOfSixteenA2s) {
  if (ascend::detect_soc() != Platform::a2 || GetParam().starts_with("aligned/deepseek")) {
    GTEST_SKIP() << "it takes A2 and 16 experts";
  }
  expect_dispatcher({2, 8, true}, std::nullopt, mc2_hierarchical);
}

TEST_P(NpuDispatch, LoadsCountTokensAndNoPadding) {
  if (!has_npus(4)) GTEST_SKIP() << "it takes 4 NPUs";
  const Request request = greedy_request(expected["cases"][1]["tokens"], 1);
  Engine cpu(checkpoint, {.model = {.dtype = "float32"}});
  Engine npus = engine_on_threads(checkpoint, on_npu({.parallel = {.layout = {2, 2, true}}}));
  generate(cpu, request);
  generate(npus, request);
  EXPECT_EQ(npus.stats().expert_tokens, cpu.stats().expert_tokens);
}

INSTANTIATE_TEST_SUITE_P(Aligned, NpuDispatch,
                         ::testing::Values("aligned/qwen3-moe", "aligned/qwen3-moe-w8a8",
                                           "aligned/deepseek-v3"),
                         fixture_name);

std::vector<double> scores_of(const Output& output) {
  std::vector<double> scores;
  scores.reserve(output.logprobs.size());
  for (const PositionLogprobs& position : output.logprobs) scores.push_back(position.chosen.logprob);
  return scores;
}

// A3's MC2 takes rows of 1,024 and more, which would make a large fixture. Every expert is chosen, so that no
// rounding changes a choice.
TEST(NpuMc2, OfWideRowsGivesWhatAllGatherGives) {
  if (is_310p() || !has_npus(4)) GTEST_SKIP() << "it takes 4 of A2 or A3";
  const TempDir folder;
  folder.write("config.json", R"({
    "architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", "vocab_size": 64, "hidden_size": 1024,
    "num_hidden_layers": 2, "max_position_embeddings": 128, "num_attention_heads": 2, "num_key_value_heads": 2,
    "head_dim": 64, "num_experts": 8, "num_experts_per_tok": 8, "moe_intermediate_size": 64})");
  const Checkpoint checkpoint = open_checkpoint(folder.path(), {.tokenizer = false, .weights = false});
  Request request = greedy_request({5, 9, 2}, 1);
  request.logprobs = 0;
  for (const char* quantization : {"", "w8a8-dynamic"}) {
    const auto score = [&](DispatchMethod method) {
      Engine engine = engine_on_threads(
          checkpoint,
          on_npu({.model = {.dtype = "float16", .quantization = quantization, .dummy_weights = true},
                  .parallel = {.layout = {2, 2, true}, .moe_dispatcher = method}}));
      const double logprob = scores_of(generate(engine, request)).at(0);
      EXPECT_EQ(engine.stats().num_dispatches[static_cast<int>(method)], 1);
      return logprob;
    };
    // A step for each layer: of int8, or of fp16 at the size of these logits.
    const double step = *quantization != 0 ? 1.0 / 127 : 0x1p-9;
    EXPECT_NEAR(score(mc2), score(allgather), 2 * step) << quantization;
  }
}

// From a graph, whose input is the target's result on the NPU. The fixture has no figure of transformers'
// bf16 for the head, so fp16 is held to one rounding of bf16.
TEST(NpuDrafts, OfTheMtpHeadAreThoseOfTransformers) {
  if (is_310p()) GTEST_SKIP() << "310P has no attention over latents";
  const Checkpoint checkpoint = open_checkpoint(fixture("aligned/deepseek-v3"));
  const Json one = read_json(checkpoint.folder / "expected.json")["cases"][0];
  const std::vector<Token> tokens = one["tokens"];
  const Range places{0, static_cast<int>(tokens.size()) - 1};
  const Model model = runnable_model(
      checkpoint,
      on_npu({.model = {.dtype = "float16"}, .speculation = fixed({Speculation::Method::mtp, 1})}));
  const Capacity capacity = lone_capacity(model.graph, 8);
  ThreadPool pool(1);
  const auto npu = ascend::open_npu({.pool = pool, .activations = Element::f16});
  const auto target = npu->load(model.graph, capacity, nullptr);
  const auto head = npu->load(*model.draft, capacity, target.get());
  const auto plan = head->capture(8);
  target->eager().run(lone_step(capacity, tokens, places));
  plan->run(lone_step(capacity, std::span(tokens).subspan(1), places),
            std::array{Binding{ports::kHiddenStates, target->eager().result(ports::kHiddenStates)}});
  const ResultRows logits = plan->fetch_all(ports::kLogits);
  for (int row = 0; const double largest : one["draft_largest_logits"]) {
    EXPECT_NEAR(std::ranges::max(logits[row++]), largest, 0x1p-8 * largest);
  }
}

TEST(NpuDrafts, ChangeNoToken) {
  if (is_310p()) GTEST_SKIP() << "310P has no attention over latents";
  const Checkpoint checkpoint = open_checkpoint(fixture("aligned/deepseek-v3"));
  const std::vector<Json> cases = read_json(checkpoint.folder / "expected.json")["cases"];
  Engine engine(checkpoint, on_npu({.speculation = fixed({Speculation::Method::mtp, 2})}));
  for (size_t i = 0; const Output& output : run_cases(engine, checkpoint, cases)) {
    EXPECT_EQ(Json(output.tokens), cases[i++]["greedy"]);
  }
  EXPECT_GT(engine.stats().speculation.num_drafts, 0);
  EXPECT_FALSE(engine.stats().num_replays.empty());
}

TEST(NpuRefusals, NameTheOpAndTheWayOut) {
  const auto start = [](const char* name, const EngineOptions& options = {}) {
    return [=] { Engine(open_checkpoint(fixture(name)), on_npu(options)); };
  };
  EXPECT_THAT(start("models/qwen3"), fails_with("rope_cache", "heads of 24", "--device cpu"));
  EXPECT_THAT(start("vision/qwen3.5"), fails_with("the op gated_delta has no Ascend kernel"));
  EXPECT_THAT(start("aligned/qwen3", {.model = {.quantization = "w4a8"}}), fails_with("q_proj", "W8A8"));
  EXPECT_THAT(start("aligned/qwen3", {.model = {.dtype = "float32"}}),
              fails_with("--dtype float32", "float16"));
  EXPECT_THAT(start("aligned/qwen3", {.cache = {.block_size = 24}}), fails_with("--block-size", "16, 32"));
  EXPECT_THAT(start("aligned/qwen3", {.cache = {.kv_cache_dtype = "float32"}}),
              fails_with("--kv-cache-dtype"));
}

}  // namespace
}  // namespace moraine::testing
