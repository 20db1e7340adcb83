#include <gtest/gtest.h>

#include <deque>
#include <numeric>

#include "base/json.h"
#include "engine/memory/model_sizes.h"
#include "engine/open_model.h"
#include "engine/scheduling/replica_pacer.h"
#include "graph/stages.h"
#include "models/pipeline_stage.h"
#include "support/errors.h"
#include "support/fixture_cases.h"
#include "support/oracle.h"

namespace moraine::testing {
namespace {

EngineOptions in_stages(int num_stages) {
  EngineOptions options{.device = {.threads = 1}, .scheduler = {.max_num_batched_tokens = 64}};
  options.cache.kv_cache_memory_bytes = 64 << 20;
  options.parallel.num_stages = num_stages;
  return options;
}

class Stages : public ::testing::TestWithParam<std::string> {};

TEST_P(Stages, GiveTheBitsOfOneWhereverTheModelCanBeCut) {
  const Checkpoint checkpoint = open_checkpoint(fixture(GetParam()));
  const std::vector<Json> cases = read_json(checkpoint.folder / "expected.json")["cases"];
  const int most = static_cast<int>(find_cuts(open_model(checkpoint, {}).graph).size()) + 1;
  ASSERT_GE(most, 2);
  Engine whole(checkpoint, in_stages(1));
  Engine staged = engine_on_threads(checkpoint, in_stages(most));
  const std::vector<Output> expected = run_cases(whole, checkpoint, cases);
  for (size_t i = 0; const Output& output : run_cases(staged, checkpoint, cases)) {
    EXPECT_EQ(output.error, "");
    EXPECT_EQ(output.tokens, expected[i].tokens);
    EXPECT_TRUE(output.prompt_logprobs == expected[i++].prompt_logprobs);
  }
}

INSTANTIATE_TEST_SUITE_P(Families, Stages, ::testing::ValuesIn(fixtures_in("models")), fixture_name);
INSTANTIATE_TEST_SUITE_P(Vision, Stages, ::testing::ValuesIn(fixtures_in("vision")), fixture_name);

TEST(Pipeline, HoldsEachWeightAndEachLayersCacheOnce) {
  const Checkpoint checkpoint = open_checkpoint(fixture("models/qwen3-moe"));
  const Model whole = open_model(checkpoint, {});
  int64_t weights = 0;
  int64_t cache = 0;
  for (int rank = 0; rank < 3; ++rank) {
    const Model stage = open_model(checkpoint, in_stages(3), rank);
    weights += weight_bytes(stage);
    cache += cache_bytes_per_token(stage, {});
  }
  EXPECT_EQ(weights, weight_bytes(whole));
  EXPECT_EQ(cache, cache_bytes_per_token(whole, {}));
}

// Qwen3-0.6B's head has the weights of 9.9 layers, so the halves of 37.9 meet after the nineteenth.
TEST(Pipeline, GivesTheLastStageFewerLayersForItsHead) {
  const TempDir folder;
  folder.write("config.json", R"({"model_type": "qwen3", "hidden_size": 1024, "intermediate_size": 3072,
      "num_hidden_layers": 28, "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128,
      "vocab_size": 151936, "tie_word_embeddings": true, "max_position_embeddings": 4096})");
  const Model model = open_model(open_checkpoint(folder.path()), {.model = {.dummy_weights = true}});
  EXPECT_EQ(balance_stages(model, 2), (std::vector{0, 19}));
  EXPECT_THAT([&] { balance_stages(model, 29); },
              fails_with("28 stages at most", "--pipeline-parallel-size"));
}

TEST(Pipeline, SpreadsDecodingSequencesOverItsStages) {
  Engine engine = engine_on_threads(open_checkpoint(fixture("models/qwen3")), in_stages(2));
  const std::vector requests(8, greedy_request({1, 2, 3}, 100));
  for (std::future<Output>& output : start_together(engine, requests)) output.get();
  const EngineStats stats = engine.stats();
  EXPECT_GE(stats.num_replays.at(4), 190);
  EXPECT_LE(stats.num_steps, 210);
}

TEST(Pipeline, KeepsPromptsOnDiskAndMovesBlocksToAnEngineOfOneStage) {
  const Checkpoint checkpoint = open_checkpoint(fixture("models/qwen3-next"));
  const TempDir folder;
  EngineOptions options = in_stages(3);
  options.cache.prefix_cache_dir = folder.path();
  Request request = greedy_request(std::vector<Token>(148), 40);
  std::iota(request.prompt.begin(), request.prompt.end(), 0);
  request.logprobs = 1;
  const Output computed = [&] {
    Engine engine = engine_on_threads(checkpoint, options);
    return generate(engine, request);
  }();

  // Another request keeps the stages busy while the prompt is restored.
  Engine restarted = engine_on_threads(checkpoint, options);
  std::future<Output> other = start(restarted, greedy_request({5}, 300));
  const Output output = generate(restarted, request);
  EXPECT_EQ(output.num_cached_tokens, 144);
  EXPECT_TRUE(output.logprobs == computed.logprobs);
  EXPECT_EQ(other.get().error, "");
}

TEST(ReplicaPacer, KeepsStepsWithinTwiceTheUsualAndGivesAPromptTheRest) {
  constexpr double kUsual = 0.040;
  for (const auto& [row_seconds, num_stages] :
       {std::pair(0.0002, 1), {0.002, 1}, {0.009, 1}, {0.0002, 2}, {0.002, 4}}) {
    ReplicaPacer pacer(num_stages);
    std::deque<int> rows_by_stage(num_stages);  // a turn takes as long as its slowest
    double prompt_seconds = 0;
    for (int step = 0; step < 640; ++step) {
      rows_by_stage.pop_back();
      rows_by_stage.push_front(pacer.next_prompt_rows(/*is_contended=*/true));
      const double taken = kUsual + row_seconds * std::ranges::max(rows_by_stage);
      EXPECT_LE(taken, 2 * kUsual);
      pacer.record_step(ReplicaPacer::Seconds(taken));
      prompt_seconds += taken - kUsual;
    }
    EXPECT_GT(prompt_seconds, 640 * kUsual * 0.4);
    EXPECT_EQ(pacer.next_prompt_rows(/*is_contended=*/false), INT_MAX);
  }
}

}  // namespace
}  // namespace moraine::testing
