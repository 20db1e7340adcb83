#include "engine/scheduling/scheduler.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "engine/chunk_outputs.h"

namespace moraine::testing {
namespace {

// Runs a scheduler's steps on a cache, and on recurrent states, that remember which tokens led to each slot.
// The token at position i of an output is i % 2.
class Rehearsal {
 public:
  Rehearsal(const Capacity& capacity, int max_num_seqs, int max_drafts = 0)
      : scheduler({capacity, max_num_seqs}), capacity_(capacity), max_drafts_(max_drafts) {}

  RequestId add(std::vector<Token> prompt, int max_tokens, std::string salt = "") {
    scheduler.add({++last_id_,
                   {.prompt = std::move(prompt), .max_tokens = max_tokens, .cache_salt = std::move(salt)},
                   nullptr});
    return last_id_;
  }

  void step() {
    const std::span<const Chunk> chunks = scheduler.schedule();
    ASSERT_FALSE(chunks.empty());
    ASSERT_LE(batch_of(chunks).num_tokens(), capacity_.num_tokens);
    for (const Chunk& chunk : chunks) check_start(chunk);
    for (const Chunk& chunk : chunks) compute(chunk);
    std::vector<RequestId> finished;
    for (const Chunk& chunk : chunks) {
      for (int at = 0; at < chunk.positions.end; ++at) {
        ASSERT_EQ(slots_[slot(*chunk.sequence, at)], prefix(*chunk.sequence, at));
      }
      if (answer(chunk)) finished.push_back(chunk.sequence->id);
    }
    scheduler.settle();
    for (const RequestId id : finished) scheduler.remove(id);
  }

  void finish() {
    while (!scheduler.is_idle() && !::testing::Test::HasFatalFailure()) step();
  }

  Scheduler scheduler;
  std::map<RequestId, int> cached_tokens;

 private:
  int slot(const Sequence& sequence, int position) const {
    const int block = sequence.blocks.at(position / capacity_.block_size);
    EXPECT_LT(block, capacity_.num_blocks);
    return block * capacity_.block_size + position % capacity_.block_size;
  }

  static std::vector<Token> prefix(const Sequence& sequence, int position) {
    std::vector<Token> tokens = sequence.tokens;
    tokens.insert(tokens.end(), sequence.drafts.begin(), sequence.drafts.end());
    tokens.resize(position + 1);
    return tokens;
  }

  void check_start(const Chunk& chunk) {
    if (capacity_.num_states == 0) return;
    const std::optional<int> start = chunk.sequence->state.current;
    EXPECT_EQ(start ? states_[*start] : std::vector<Token>(),
              prefix(*chunk.sequence, chunk.positions.begin - 1));
  }

  void compute(const Chunk& chunk) {
    const Sequence& sequence = *chunk.sequence;
    for (int at = chunk.positions.begin; at < chunk.positions.end; ++at) {
      slots_[slot(sequence, at)] = prefix(sequence, at);
    }
    for (const auto [num_tokens, state] : sequence.state.saves) {
      EXPECT_LT(state, capacity_.num_states);
      states_[state] = prefix(sequence, num_tokens - 1);
    }
  }

  // Returns whether the sequence has finished. One draft in four is wrong.
  bool answer(const Chunk& chunk) {
    Sequence& sequence = *chunk.sequence;
    std::vector<Answer> answers;
    for (int at = chunk.output_positions.begin; at < chunk.output_positions.end; ++at) {
      answers.push_back({.drawn = (at + 1) % 2});
    }
    const std::optional<Output> output = advance(chunk, answers, 1000);
    if (!output) return false;
    cached_tokens[sequence.id] = output->num_cached_tokens;
    for (int i = 0; i < std::min(max_drafts_, sequence.max_drafts(1000)); ++i) {
      sequence.drafts.push_back((sequence.num_tokens() + i + (random_() % 4 == 0 ? 1 : 0)) % 2);
    }
    return output->finish.has_value();
  }

  Capacity capacity_;
  int max_drafts_;
  RequestId last_id_ = 0;
  std::mt19937 random_;
  std::map<int, std::vector<Token>> slots_;
  std::map<int, std::vector<Token>> states_;
};

TEST(Scheduler, EverySequenceReadsItsOwnPrefixAndNoBlockLeaks) {
  std::mt19937 random(3);
  const auto between = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  int64_t num_preemptions = 0;
  for (int round = 0; round < 120; ++round) {
    const int block_size = between(1, 5);
    Capacity capacity{between(1, 20), between(1, 8), ceil_div(24, block_size) + between(0, 6), block_size};
    if (round % 3 != 0) capacity.num_states = between(2, 16);
    Rehearsal rehearsal(capacity, between(1, 6), between(0, 3));
    for (int event = 0; event < 60; ++event) {
      std::vector<Token> prompt(between(1, 14));
      for (Token& token : prompt) token = between(0, 5) / 5;
      if (between(0, 2) == 0) rehearsal.add(prompt, between(1, 10));
      if (between(0, 9) == 0) rehearsal.scheduler.remove(between(1, 20));
      if (!rehearsal.scheduler.is_idle()) rehearsal.step();
    }
    rehearsal.finish();
    ASSERT_EQ(rehearsal.scheduler.num_used_blocks(), 0);
    ASSERT_EQ(rehearsal.scheduler.num_used_states(), 0);
    num_preemptions += rehearsal.scheduler.counters().num_preemptions;
  }
  EXPECT_GT(num_preemptions, 0);
}

TEST(Scheduler, CountsOnlyTheBlocksThatWereStillThereWhenARequestRan) {
  Rehearsal rehearsal({64, 8, 12, 4}, 1);
  const std::vector<Token> shared(17, 7);  // four blocks, and a token
  rehearsal.add(shared, 1);
  const RequestId before_eviction = rehearsal.add(shared, 1);
  rehearsal.add(std::vector<Token>(30, 9), 11);  // grows to ten of the twelve blocks
  const RequestId after_eviction = rehearsal.add(shared, 1);
  rehearsal.finish();
  EXPECT_EQ(rehearsal.cached_tokens[before_eviction], 16);
  EXPECT_EQ(rehearsal.cached_tokens[after_eviction], 8);
}

TEST(Scheduler, OnlyRequestsWithOneSaltShareBlocksOrStates) {
  for (const int num_states : {0, 32}) {
    Rehearsal rehearsal(
        {.num_tokens = 64, .num_outputs = 8, .num_blocks = 40, .block_size = 4, .num_states = num_states}, 1);
    std::vector<int> cached;
    for (const char* salt : {"a", "b", "", "a", "ab", ""}) {
      const RequestId id = rehearsal.add(std::vector<Token>(9, 7), 1, salt);
      rehearsal.finish();
      cached.push_back(rehearsal.cached_tokens[id]);
    }
    EXPECT_EQ(cached, (std::vector{0, 0, 0, 8, 0, 8}));
  }
}

TEST(Scheduler, AThresholdLeavesRoomBesideALongPrompt) {
  Scheduler scheduler({.capacity = {16, 4, 40, 4}, .max_num_seqs = 4, .long_prefill_token_threshold = 6});
  scheduler.add({1, {.prompt = std::vector<Token>(50, 1)}, nullptr});
  scheduler.add({2, {.prompt = {2, 3, 4}}, nullptr});
  const std::span<const Chunk> chunks = scheduler.schedule();
  ASSERT_EQ(chunks.size(), 2);
  EXPECT_EQ(chunks[0].positions.size(), 6);
  EXPECT_EQ(chunks[1].positions.size(), 3);
}

TEST(Scheduler, RequestsThatArriveTogetherShareTheirPrefix) {
  Rehearsal rehearsal({64, 8, 20, 4}, 8);
  for (int choice = 0; choice < 3; ++choice) rehearsal.add(std::vector<Token>(18, 7), 5);
  rehearsal.step();
  EXPECT_EQ(rehearsal.scheduler.running().size(), 3);
  EXPECT_EQ(rehearsal.scheduler.num_used_blocks(), 4 + 3);
}

class Snapshots : public ::testing::Test {
 protected:
  int cached_tokens_of(const std::vector<Token>& prompt, int max_tokens = 1) {
    const RequestId id = rehearsal.add(prompt, max_tokens);
    rehearsal.finish();
    return rehearsal.cached_tokens[id];
  }

  static std::vector<Token> sevens_then(int count, Token other) {
    std::vector<Token> tokens(count, 7);
    tokens.resize(count + 9, other);
    return tokens;
  }

  Rehearsal rehearsal{
      {.num_tokens = 64, .num_outputs = 8, .num_blocks = 400, .block_size = 4, .num_states = 40}, 4, 2};
};

TEST_F(Snapshots, ANextTurnGoesOnFromTheEndOfTheOutputOrOfThePrompt) {
  std::vector<Token> conversation(101, 7);
  cached_tokens_of(conversation, 30);
  EXPECT_EQ(cached_tokens_of(sevens_then(101, 8)), 100);
  EXPECT_EQ(cached_tokens_of(sevens_then(98, 8)), 96);
  while (conversation.size() < 140) {
    conversation.push_back(conversation.size() < 131 ? conversation.size() % 2 : 9);
  }
  EXPECT_EQ(cached_tokens_of(conversation), 128);
}

TEST_F(Snapshots, ASharedStartIsKeptWhereTwoPromptsPart) {
  cached_tokens_of(std::vector<Token>(201, 7));
  EXPECT_EQ(cached_tokens_of(sevens_then(110, 8)), 72);
  EXPECT_EQ(cached_tokens_of(sevens_then(110, 9)), 108);
}

TEST_F(Snapshots, ChoicesThatArriveTogetherWaitAStepToShareOne) {
  rehearsal.add(std::vector<Token>(18, 7), 5);
  EXPECT_EQ(cached_tokens_of(std::vector<Token>(18, 7), 5), 16);
}

TEST(Scheduler, ALongPromptDoesNotHoldUpDecoding) {
  Rehearsal rehearsal({8, 8, 40, 4}, 8);
  rehearsal.add({1, 2}, 9);
  rehearsal.add(std::vector<Token>(100, 7), 1);
  for (int step = 1; step <= 5; ++step) {
    rehearsal.step();
    EXPECT_EQ(rehearsal.scheduler.running().front().num_generated(), step);
  }
}

}  // namespace
}  // namespace moraine::testing
