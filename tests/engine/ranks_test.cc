#include <gtest/gtest.h>

#include <numeric>

#include "engine/memory/model_sizes.h"
#include "engine/open_model.h"
#include "platform/model_shape.h"
#include "support/errors.h"
#include "support/oracle.h"

// Whole engines on ranks that are threads.
namespace moraine::testing {
namespace {

using ::testing::ElementsAre;

// All cases at once, so that they spread over the replicas.
std::vector<Output> run_cases(const Checkpoint& checkpoint, EngineOptions options, const Json& expected) {
  options.scheduler.max_num_batched_tokens = 100;
  options.scheduler.max_num_seqs = 8;
  Engine engine = engine_on_threads(checkpoint, options);
  std::vector<std::future<Output>> futures;
  for (const Json& one : expected["cases"]) {
    futures.push_back(start(engine, {.prompt = one["tokens"],
                                     .sampling = {.temperature = 0},
                                     .max_tokens = static_cast<int>(one["greedy"].size()),
                                     .logprobs = 3,
                                     .prompt_logprobs = 0}));
  }
  std::vector<Output> outputs(futures.size());
  std::ranges::transform(futures, outputs.begin(), &std::future<Output>::get);
  return outputs;
}

bool have_same_bits(const std::vector<Output>& a, const std::vector<Output>& b) {
  return std::ranges::equal(a, b, {}, &Output::logprobs, &Output::logprobs) &&
         std::ranges::equal(a, b, {}, &Output::prompt_logprobs, &Output::prompt_logprobs);
}

class Layouts : public ::testing::TestWithParam<std::string> {
 protected:
  std::vector<Output> run(const EngineOptions& options) const {
    return run_cases(checkpoint, options, expected);
  }

  void expect_transformers(const std::vector<Output>& outputs) const {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Json& one = expected["cases"][i];
      ASSERT_EQ(outputs[i].tokens, one["greedy"].get<std::vector<Token>>()) << outputs[i].error;
      for (size_t at = 0; at < one["logprobs"].size(); ++at) {
        ASSERT_NEAR(outputs[i].prompt_logprobs.at(at).chosen.logprob, one["logprobs"][at], 1e-3) << at;
      }
    }
  }

  const Checkpoint checkpoint = open_checkpoint(fixture(GetParam()));
  const Json expected = read_json(checkpoint.folder / "expected.json");
  const int num_heads = text_config(checkpoint.config).size("num_attention_heads");
  const int num_experts = guess_model_shape(checkpoint.config).num_experts;
};

TEST_P(Layouts, TensorAndDataRanksChangeNoBit) {
  const std::vector<Output> alone = run({.model = {.dtype = "float32"}});
  for (const Layout layout : {Layout{2, 2}, {std::min(3, num_heads), 1}, {num_heads, 1}}) {
    EXPECT_TRUE(have_same_bits(run({.model = {.dtype = "float32"}, .parallel = {.layout = layout}}), alone))
        << "tp " << layout.tensor;
  }
  for (const char* recipe : {"w8a8-dynamic", "w4a8"}) {
    EXPECT_TRUE(have_same_bits(run({.model = {.quantization = recipe}, .parallel = {.layout = {2, 1}}}),
                               run({.model = {.quantization = recipe}})))
        << recipe;
  }
}

TEST_P(Layouts, EveryDispatcherMatchesTransformersWithTheSameBits) {
  if (num_experts == 0) {
    return expect_transformers(run({.model = {.dtype = "float32"}, .parallel = {.layout = {1, 3, true}}}));
  }
  for (const Layout layout : {Layout{2, 1, true}, {1, 3, true}, {2, std::min(num_experts / 2, 4), true}}) {
    SCOPED_TRACE(::testing::Message() << "tp " << layout.tensor << ", dp " << layout.data);
    const auto by = [&](DispatchMethod method) {
      return run({.model = {.dtype = "float32"},
                  .parallel = {
                      .layout = layout, .moe_dispatcher = method, .mc2_capacity = 100, .ranks_per_node = 2}});
    };
    const std::vector<Output> outputs = by(DispatchMethod::allgather);
    expect_transformers(outputs);
    EXPECT_TRUE(have_same_bits(by(DispatchMethod::all2allv), outputs));
    EXPECT_TRUE(have_same_bits(by(DispatchMethod::mc2), outputs));
    EXPECT_TRUE(have_same_bits(by(DispatchMethod::mc2_hierarchical), outputs));
  }
}

INSTANTIATE_TEST_SUITE_P(Families, Layouts, ::testing::ValuesIn(fixtures_in("models")), fixture_name);
INSTANTIATE_TEST_SUITE_P(Schemes, Layouts, ::testing::ValuesIn(fixtures_in("quantized")), fixture_name);

class OnRanks : public ::testing::Test {
 protected:
  static Request counting(int first, int prompt_length, int max_tokens) {
    Request request{.prompt = std::vector<Token>(prompt_length),
                    .sampling = {.temperature = 0},
                    .max_tokens = max_tokens};
    std::iota(request.prompt.begin(), request.prompt.end(), first);
    return request;
  }

  const Checkpoint checkpoint = open_checkpoint(fixture("models/qwen3-moe-wide"));
  const int num_experts = guess_model_shape(checkpoint.config).num_experts;
};

TEST_F(OnRanks, IdleReplicasJoinEveryExchange) {
  Engine alone(checkpoint, {});
  Engine spread = engine_on_threads(checkpoint, {.parallel = {.layout = {1, 4, true}}});
  for (const int first : {1, 50, 100}) {
    EXPECT_EQ(generate(spread, counting(first, 9, 6)).tokens, generate(alone, counting(first, 9, 6)).tokens);
  }
  EXPECT_EQ(spread.stats().expert_tokens, alone.stats().expert_tokens);
}

TEST_F(OnRanks, ExpertLoadCountsEachCopyOnce) {
  const int top_k = guess_model_shape(checkpoint.config).top_k;
  for (const Layout layout : {Layout{}, {2, 2}, {2, 2, true}}) {
    Engine engine = engine_on_threads(checkpoint, {.parallel = {.layout = layout}});
    generate(engine, counting(1, 9, 6));
    const std::vector<int64_t> first_layer = engine.stats().expert_tokens.at(0);
    EXPECT_EQ(first_layer.size(), num_experts);
    EXPECT_EQ(std::accumulate(first_layer.begin(), first_layer.end(), int64_t{0}), (9 + 5) * top_k);
  }
}

TEST_F(OnRanks, A2SwitchesAtTheCapacityOnSixteenRanks) {
  Engine engine = engine_on_threads(checkpoint, {.scheduler = {.max_num_seqs = 25},
                                                 .parallel = {.layout = {4, 4, true}, .platform = "a2"}});
  generate(engine, counting(1, 28, 1));
  EXPECT_THAT(engine.stats().num_dispatches, ElementsAre(0, 0, 0, 1));
  EXPECT_GT(engine.stats().dispatch_traffic.inter_node, 0);
  generate(engine, counting(2, 29, 3));
  EXPECT_THAT(engine.stats().num_dispatches, ElementsAre(1, 0, 0, 3));
}

TEST_F(OnRanks, AForcedMc2HandsOverAboveItsCapacity) {
  Engine engine = engine_on_threads(
      checkpoint,
      {.parallel = {.layout = {1, 2, true}, .moe_dispatcher = DispatchMethod::mc2, .mc2_capacity = 8}});
  generate(engine, counting(1, 8, 1));
  generate(engine, counting(2, 9, 1));
  EXPECT_THAT(engine.stats().num_dispatches, ElementsAre(0, 1, 1, 0));
  EXPECT_EQ(engine.stats().num_eager_steps, 1);
}

TEST_F(OnRanks, RowsForInt8ExpertsTravelAsInt8AndChangeNothing) {
  const auto run = [&](const std::string& recipe, Layout layout) {
    Engine engine = engine_on_threads(
        checkpoint, {.model = {.quantization = recipe},
                     .parallel = {.layout = layout, .moe_dispatcher = DispatchMethod::allgather}});
    Request request = counting(1, 1, 1);
    request.logprobs = 0;
    const float logprob = generate(engine, request).logprobs[0].chosen.logprob;
    return std::pair(logprob, engine.stats().dispatch_traffic.intra_node);
  };
  const ModelShape shape = guess_model_shape(checkpoint.config);
  const int saved = 4 * shape.hidden_size - (4 + round_up(shape.hidden_size, 4));
  for (const char* recipe : {"w8a8-dynamic", "w4a8"}) {
    const auto [logprob, bytes] = run(recipe, {1, 2, true});
    EXPECT_EQ(run("", {1, 2, true}).second - bytes, shape.num_layers * saved);
    EXPECT_NEAR(logprob, run(recipe, {}).first, 1e-4);
  }
}

TEST_F(OnRanks, ARequestGoesToItsPrefixOrElseToTheLeastLoad) {
  Engine engine =
      engine_on_threads(checkpoint, {.scheduler = {.max_num_seqs = 1}, .parallel = {.layout = {1, 3}}});
  for (const int first : {1, 2, 3, 4}) generate(engine, counting(first, 40, 1));
  for (const int first : {3, 3, 1, 4, 2}) {
    EXPECT_EQ(generate(engine, counting(first, 45, 1)).num_cached_tokens, 32);
  }

  const int64_t steps_before = engine.stats().num_steps;
  for (auto& future :
       start_together(engine, {counting(60, 5, 50), counting(61, 5, 50), counting(62, 5, 50)})) {
    future.get();
  }
  EXPECT_EQ(engine.stats().num_steps - steps_before, 1 + 50);  // side by side
}

TEST_F(OnRanks, ARankHoldsOnlyItsShard) {
  const int64_t whole = weight_bytes(open_model(checkpoint, {}));
  for (const Layout layout : {Layout{4, 1}, {4, 1, true}}) {
    EXPECT_LT(weight_bytes(open_model(checkpoint, {.parallel = {.layout = layout}}, 3)), whole / 3);
  }
}

TEST_F(OnRanks, AnImpossibleLayoutIsRefusedWithOneThatWorks) {
  const Checkpoint small = open_checkpoint(fixture("models/qwen3-moe-stacked"));  // 3 heads, 5 experts
  EXPECT_THAT(([&] { open_model(small, {.parallel = {.layout = {4, 1}}}); }),
              fails_with("3 attention heads", "-tp 1 to 3"));
  EXPECT_THAT(([&] { open_model(small, {.parallel = {.layout = {4, 2, true}}}); }),
              fails_with("3 attention heads", "5 experts", "-tp 1 to 3", "at most 5", "-tp 3 -dp 1"));
}

}  // namespace
}  // namespace moraine::testing
