#include "engine/scheduler.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace moraine::testing {
namespace {

// Runs a scheduler's steps on a cache that remembers which tokens led to each slot.
class Rehearsal {
 public:
  Rehearsal(const Capacity& capacity, int max_num_seqs)
      : scheduler({capacity, max_num_seqs}), capacity_(capacity) {}

  RequestId add(std::vector<Token> prompt, int max_tokens) {
    scheduler.add({++last_id_, {.prompt = std::move(prompt), .max_tokens = max_tokens}, nullptr});
    return last_id_;
  }

  void step() {
    const std::span<const Chunk> chunks = scheduler.schedule();
    ASSERT_FALSE(chunks.empty());
    int num_tokens = 0;
    for (const auto& [sequence, positions, outputs] : chunks) {
      for (int at = positions.begin; at < positions.end; ++at) {
        slots_[slot(*sequence, at)] = prefix(*sequence, at);
      }
      num_tokens += positions.size();
    }
    ASSERT_LE(num_tokens, capacity_.num_tokens);
    std::vector<RequestId> finished;
    for (const auto& [sequence, positions, outputs] : chunks) {
      for (int at = 0; at < positions.end; ++at) {
        ASSERT_EQ(slots_[slot(*sequence, at)], prefix(*sequence, at));
      }
      if (outputs.size() == 0) continue;
      cached_tokens[sequence->id] = sequence->first_admission->num_cached_tokens;
      sequence->tokens.push_back(sequence->num_tokens() % 2);
      if (sequence->num_generated() == sequence->request.max_tokens) finished.push_back(sequence->id);
    }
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
    return {sequence.tokens.begin(), sequence.tokens.begin() + position + 1};
  }

  Capacity capacity_;
  RequestId last_id_ = 0;
  std::map<int, std::vector<Token>> slots_;
};

TEST(Scheduler, EverySequenceReadsItsOwnPrefixAndNoBlockLeaks) {
  std::mt19937 random(3);
  const auto between = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  int64_t num_preemptions = 0;
  for (int round = 0; round < 40; ++round) {
    const int block_size = between(1, 5);
    Rehearsal rehearsal({between(1, 20), between(1, 4), ceil_div(24, block_size) + between(0, 6), block_size},
                        between(1, 6));
    for (int event = 0; event < 60; ++event) {
      std::vector<Token> prompt(between(1, 14));
      for (Token& token : prompt) token = between(0, 5) / 5;
      if (between(0, 2) == 0) rehearsal.add(prompt, between(1, 10));
      if (between(0, 9) == 0) rehearsal.scheduler.remove(between(1, 20));
      if (!rehearsal.scheduler.is_idle()) rehearsal.step();
    }
    rehearsal.finish();
    ASSERT_EQ(rehearsal.scheduler.num_used_blocks(), 0);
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

TEST(Scheduler, RequestsThatArriveTogetherShareTheirPrefix) {
  Rehearsal rehearsal({64, 8, 20, 4}, 8);
  for (int choice = 0; choice < 3; ++choice) rehearsal.add(std::vector<Token>(18, 7), 5);
  rehearsal.step();
  EXPECT_EQ(rehearsal.scheduler.running().size(), 3);
  EXPECT_EQ(rehearsal.scheduler.num_used_blocks(), 4 + 3);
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
