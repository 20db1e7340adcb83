#include <gtest/gtest.h>

#include "support/errors.h"
#include "support/oracle.h"

namespace moraine::testing {
namespace {

// Each token is one of a few that depend on the one before, and token 0 comes after `length` of them.
class Chain final : public Constraint {
 public:
  Chain(int vocab_size, int length, Token last = 0) : vocab_size_(vocab_size), length_(length), last_(last) {}

  bool allows(Token token) const {
    return length_ == 0 ? token == 0 : token > 0 && token < 9 && (token + last_) % 3 == 0;
  }

  TokenMask allowed() const override {
    if (length_ < 0) throw Error("the chain is broken");
    TokenMask mask = TokenMask::none_of(vocab_size_);
    for (Token token = 0; token < vocab_size_; ++token) {
      if (allows(token)) mask.add(token);
    }
    return mask;
  }

  std::shared_ptr<const Constraint> after(Token token) const override {
    return allows(token) && length_ > 0 ? std::make_shared<Chain>(vocab_size_, length_ - 1, token) : nullptr;
  }

 private:
  int vocab_size_;
  int length_;
  Token last_;
};

class Constraints : public ::testing::Test {
 protected:
  static constexpr int kLength = 40;

  static Request chained(const Engine& engine, int choice) {
    return {.prompt = {3, 6, 3, 6, 5},
            .sampling = {.temperature = choice == 0 ? 0.0F : 1.0F, .choice = choice},
            .max_tokens = 50,
            .stop_tokens = {0},
            .logprobs = 1,
            .constraint = std::make_shared<Chain>(engine.limits().vocab_size, kLength)};
  }

  static void expect_chain(const Output& output) {
    ASSERT_EQ(output.tokens.size(), kLength + 1) << output.error;
    for (int i = 0; i <= kLength; ++i) {
      EXPECT_TRUE(Chain(0, kLength - i, i == 0 ? 0 : output.tokens[i - 1]).allows(output.tokens[i]));
    }
    EXPECT_EQ(output.finish, FinishReason::stop);
  }

  const Checkpoint checkpoint = open_checkpoint(fixture("drafting/deepseek-v3"));
};

TEST_F(Constraints, DraftsPreemptionAndRanksChangeNoBit) {
  const Speculation ngram = fixed({Speculation::Method::ngram, 4, 1, 4});
  Engine plain(checkpoint, {.model = {.max_model_len = 64}});
  int64_t num_drafted = 0;
  int64_t num_preemptions = 0;
  for (const EngineOptions& options :
       {EngineOptions{.model = {.max_model_len = 64}, .speculation = ngram},
        {.model = {.max_model_len = 64}, .speculation = fixed({Speculation::Method::mtp, 2})},
        {.model = {.max_model_len = 64}, .cache = {.block_size = 8, .num_blocks = 10}},
        {.model = {.max_model_len = 64}, .parallel = {.layout = {1, 2, false}}, .speculation = ngram}}) {
    Engine engine = engine_on_threads(checkpoint, options);
    auto futures = start_together(engine, {chained(engine, 0), chained(engine, 1), chained(engine, 2)});
    for (int choice = 0; choice < 3; ++choice) {
      const Output output = futures[choice].get();
      const Output expected = generate(plain, chained(plain, choice));
      expect_chain(output);
      EXPECT_EQ(output.tokens, expected.tokens);
      EXPECT_EQ(output.logprobs, expected.logprobs);
    }
    num_drafted += engine.stats().speculation.num_draft_tokens;
    num_preemptions += engine.stats().num_preemptions;
  }
  EXPECT_GT(num_drafted, 0);
  EXPECT_GT(num_preemptions, 0);
}

TEST_F(Constraints, NoSamplingSettingGetsPastOneAndABrokenOneFailsAlone) {
  Engine engine(checkpoint, {.model = {.max_model_len = 64}});
  Request pushy = chained(engine, 1);
  pushy.sampling = {.logit_bias = {{0, 100}, {10, 100}}, .temperature = 1e37F};
  pushy.min_tokens = pushy.max_tokens;
  Request broken = pushy;
  broken.constraint = std::make_shared<Chain>(engine.limits().vocab_size, -1);
  auto futures = start_together(engine, {pushy, broken});
  expect_chain(futures[0].get());
  EXPECT_THAT(futures[1].get().error, says("the chain is broken"));
}

}  // namespace
}  // namespace moraine::testing
