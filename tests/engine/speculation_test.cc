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
  Engine engine{checkpoint,
                {.max_model_len = 400, .speculation = Speculation{Speculation::Method::ngram, 4, 1, 4}}};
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

}  // namespace
}  // namespace moraine::testing
