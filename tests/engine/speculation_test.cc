#include <gtest/gtest.h>

#include <numeric>

#include "support/errors.h"
#include "support/oracle.h"

// That drafts change no bit is part of same_bits_test.cc. These are about what is drafted.
namespace moraine::testing {
namespace {

using ::testing::ElementsAre;

class Ngram : public ::testing::Test {
 protected:
  const Checkpoint checkpoint = open_checkpoint(fixture("models/qwen3"));
  Engine engine{
      checkpoint,
      {.model = {.max_model_len = 400}, .speculation = fixed({Speculation::Method::ngram, 4, 1, 4})}};
};

TEST_F(Ngram, DraftsGrowWhileTheyHoldAndStopAtEitherLimit) {
  const Request repeating{.prompt = {9, 9}, .sampling = {.logit_bias = {{9, 100}}}, .max_tokens = 103};
  EXPECT_EQ(generate(engine, repeating).tokens, std::vector<Token>(103, 9));
  const EngineStats stats = engine.stats();
  const std::vector<int64_t>& accepted = stats.speculation.num_accepted;
  EXPECT_EQ(std::accumulate(accepted.begin(), accepted.end(), int64_t{0}),
            stats.speculation.num_draft_tokens);
  EXPECT_EQ(stats.num_steps + stats.speculation.num_draft_tokens, 103);
  EXPECT_LT(stats.num_steps, 30);

  Request endless = repeating;
  endless.max_tokens = 1000;
  EXPECT_EQ(generate(engine, endless).tokens.size(), 398);
}

TEST_F(Ngram, AStopTokenInsideADraftEndsTheRequestThere) {
  const Output output = generate(engine, {.prompt = {9, 8, 9, 8},
                                          .sampling = {.logit_bias = {{9, 100}, {8, 50}}},
                                          .max_tokens = 100,
                                          .min_tokens = 31,
                                          .stop_tokens = {9}});
  std::vector<Token> expected(31, 8);
  expected.push_back(9);
  EXPECT_EQ(output.tokens, expected);
  EXPECT_EQ(output.finish, FinishReason::stop);
}

TEST_F(Ngram, DraftsThatFailAreGivenUp) {
  // Every token has a match, and what follows it is as good as random.
  std::vector<Token> prompt(200);
  std::iota(prompt.begin(), prompt.end(), 0);
  generate(engine, {.prompt = prompt, .sampling = {.temperature = 100}, .max_tokens = 200});
  EXPECT_GT(engine.stats().speculation.num_draft_tokens, 0);
  EXPECT_LT(engine.stats().speculation.num_draft_tokens, 10);
}

class Mtp : public ::testing::Test {
 protected:
  static EngineOptions with_drafts(int count, EngineOptions options = {}) {
    options.model.dtype = "float32";
    options.speculation = fixed({Speculation::Method::mtp, count});
    return options;
  }

  static Request request_of(const Json& one) {
    return {.prompt = one["prompt"],
            .sampling = {.temperature = 0},
            .max_tokens = static_cast<int>(one["greedy"].size())};
  }

  // What the drafts of transformers' head come to, when each step checks up to `count`.
  SpeculationStats expected_stats(int count) const {
    SpeculationStats stats{.num_accepted = std::vector<int64_t>(count)};
    for (const Json& one : cases) {
      const Json& output = one["greedy"];
      for (size_t done = 1; done + 1 < output.size(); ++done) {
        const size_t row = one["prompt"].size() + done - 2;
        const size_t num_drafts = std::min<size_t>(count, output.size() - done - 1);
        ++stats.num_drafts;
        stats.num_draft_tokens += num_drafts;
        for (size_t place = 0; place < num_drafts; ++place, ++done) {
          if (one[place == 0 ? "drafts" : "second_drafts"][row] != output[done]) break;
          ++stats.num_accepted[place];
        }
      }
    }
    return stats;
  }

  void run_all(Engine& engine) const {
    std::vector<std::future<Output>> futures;
    for (const Json& one : cases) futures.push_back(start(engine, request_of(one)));
    for (size_t i = 0; i < cases.size(); ++i) EXPECT_EQ(Json(futures[i].get().tokens), cases[i]["greedy"]);
  }

  const Checkpoint checkpoint = open_checkpoint(fixture("drafting/deepseek-v3"));
  const Json cases = read_json(checkpoint.folder / "expected.json")["cases"];
};

TEST_F(Mtp, AcceptsWhatTheHeadOfTransformersWould) {
  for (const int count : {1, 2}) {
    const SpeculationStats expected = expected_stats(count);
    ASSERT_GT(expected.num_accepted.back(), 0);
    ASSERT_LT(expected.num_accepted.front(), expected.num_drafts);
    for (const EngineOptions& options : {EngineOptions{},
                                         {.scheduler = {.async_scheduling = true}},
                                         {.scheduler = {.max_num_batched_tokens = 19},
                                          .cache = {.block_size = 3},
                                          .graphs = {.enforce_eager = true}},
                                         {.parallel = {.layout = {2, 2, true}}}}) {
      Engine engine = engine_on_threads(checkpoint, with_drafts(count, options));
      run_all(engine);
      const SpeculationStats stats = engine.stats().speculation;
      EXPECT_EQ(stats.num_drafts, expected.num_drafts);
      EXPECT_EQ(stats.num_draft_tokens, expected.num_draft_tokens);
      EXPECT_EQ(stats.num_accepted, expected.num_accepted);
    }
  }
}

TEST_F(Mtp, TheHeadDraftsAsWellFromACacheThatOtherTextsWrote) {
  Engine engine(checkpoint, with_drafts(1, {.cache = {.block_size = 1}}));
  for (const Json& one : cases) {
    Request start_of_it{.max_tokens = 1};
    for (const Token token : one["prompt"]) {
      start_of_it.prompt.push_back(token);
      generate(engine, start_of_it);
    }
  }
  const int64_t hits_before = engine.stats().num_prefix_hits;
  run_all(engine);
  EXPECT_GT(engine.stats().num_prefix_hits, hits_before);
  EXPECT_EQ(engine.stats().speculation.num_accepted, expected_stats(1).num_accepted);
}

TEST_F(Mtp, DraftingByTheClockChangesNoBit) {
  const Request request{.prompt = cases[0]["prompt"], .max_tokens = 2000, .logprobs = 1};
  EngineOptions options{.model = {.dtype = "float32"}};
  Engine plain(checkpoint, options);
  options.speculation = {Speculation::Method::mtp, 3};
  Engine adaptive(checkpoint, options);
  EXPECT_TRUE(generate(adaptive, request).logprobs == generate(plain, request).logprobs);
  EXPECT_GT(adaptive.stats().speculation.num_drafts, 0);
}

// Drafts of random text fail and are given up, and the head then fills its cache some steps late.
TEST_F(Mtp, AHeadThatHasStoppedDraftingLeavesTheSameBlocks) {
  const auto blocks_after = [&](const Speculation& speculation, const ParallelOptions& parallel) {
    EngineOptions options{.model = {.dtype = "float32"}, .speculation = speculation};
    options.cache.enable_kv_transfer = true;
    options.parallel = parallel;
    Engine engine = engine_on_threads(checkpoint, options);
    std::vector<Request> requests;
    for (const int length : {3, 8, 22}) {
      requests.push_back({.prompt = std::vector<Token>(length, length),
                          .sampling = {.temperature = 100, .seed = static_cast<uint64_t>(length)},
                          .max_tokens = 1000 - 20 * length});
    }
    auto futures = start_together(engine, requests);
    std::vector<WholeBlock> blocks;
    for (size_t i = 0; i < requests.size(); ++i) {
      std::ranges::copy(futures[i].get().tokens, std::back_inserter(requests[i].prompt));
      const Prefix prefix = engine.find_prefix(requests[i]);
      std::ranges::copy(engine.export_blocks(0, prefix.blocks), std::back_inserter(blocks));
    }
    return blocks;
  };
  const std::vector<WholeBlock> expected = blocks_after(fixed({Speculation::Method::mtp, 1}), {});
  ASSERT_GT(expected.size(), 100);
  for (const int ranks : {1, 2}) {
    EXPECT_TRUE(blocks_after({Speculation::Method::mtp, 1}, {.layout = {ranks}}) == expected) << ranks;
  }
}

TEST_F(Mtp, IdleReplicasJoinTheDraftsToo) {
  Engine engine = engine_on_threads(checkpoint, with_drafts(2, {.parallel = {.layout = {1, 4, true}}}));
  for (const Json& one : cases) EXPECT_EQ(Json(generate(engine, request_of(one)).tokens), one["greedy"]);
}

TEST_F(Mtp, GraphSizesThatDoNotHoldWholeRequestsAreAlignedToDoSo) {
  Engine graphs(checkpoint, with_drafts(2, {.scheduler = {.max_num_seqs = 5},
                                            .graphs = {.capture_sizes = {1, 2, 4, 8}}}));
  for (int concurrency = 1; concurrency <= 5; ++concurrency) {
    auto futures = start_together(graphs, std::vector(concurrency, request_of(cases[0])));
    for (std::future<Output>& future : futures) EXPECT_EQ(Json(future.get().tokens), cases[0]["greedy"]);
  }
  using ::testing::Key;
  EXPECT_THAT(graphs.stats().num_replays, ElementsAre(Key(3), Key(6), Key(9), Key(15)));
}

TEST_F(Mtp, AModelWithoutAHeadIsRefused) {
  for (const char* name : {"models/qwen3-moe", "models/deepseek-v2"}) {
    EXPECT_THAT([&] { Engine(open_checkpoint(fixture(name)), with_drafts(1)); }, fails_with("MTP", "ngram"));
  }
}

}  // namespace
}  // namespace moraine::testing
