#include "engine/scheduling/scheduler.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "engine/execution/model_inputs.h"
#include "engine/scheduling/pacer.h"

namespace moraine::testing {
namespace {

Capacity capacity_of(int num_tokens, int num_outputs, int num_blocks, int block_size, int num_states = 0) {
  Capacity capacity{num_tokens, num_outputs, block_size, {{Retention(), num_blocks}}};
  if (num_states > 0) capacity.cache_groups.push_back({kRecurrent, num_states});
  return capacity;
}

Retention sliding(int window) { return {Retention::Kind::sliding, window}; }

// Runs a scheduler's steps on a cache that remembers which tokens led to each slot. The token at position i
// of an output is i % 2.
class Rehearsal {
 public:
  Rehearsal(const Capacity& capacity, int max_num_seqs, int max_drafts = 0, int threshold = 0)
      : scheduler({capacity,
                   {.max_num_seqs = max_num_seqs, .long_prefill_token_threshold = threshold},
                   max_drafts}),
        capacity_(capacity),
        max_drafts_(max_drafts),
        slots_(capacity.cache_groups.size()) {}

  RequestId add(std::vector<Token> prompt, int max_tokens, std::string salt = "", int priority = 0) {
    const Request request{.prompt = std::move(prompt),
                          .max_tokens = max_tokens,
                          .cache_salt = std::move(salt),
                          .priority = priority};
    ++last_id_;
    sequences[last_id_] =
        std::make_shared<Sequence>(last_id_, request, nullptr, SequenceSettings{1000, capacity_.block_size});
    scheduler.add(sequences[last_id_]);
    return last_id_;
  }

  void step() {
    if (running.empty()) launch(scheduler.schedule(drafts_));
    ASSERT_FALSE(running.empty());
    const std::optional<ScheduledStep> next =
        is_ahead ? std::optional(scheduler.schedule(drafts_)) : std::nullopt;

    const Batch batch = std::exchange(running, {});
    std::vector<SampleResult> results;
    for (const Chunk& chunk : batch) {
      for (int at = chunk.output_positions.begin; at < chunk.output_positions.end; ++at) {
        results.push_back({.drawn = (at + 1) % 2});
      }
    }
    std::vector<Scheduler::Delivery> deliveries;
    scheduler.update(batch, results, deliveries);
    drafts_.clear();
    for (const auto& [sequence, output] : deliveries) {
      cached_tokens[sequence->id] = output.num_cached_tokens;
      draft(*sequence);
    }
    if (next) launch(*next);
  }

  bool is_idle() const { return scheduler.is_idle() && running.empty(); }

  void finish() {
    while (!is_idle() && !::testing::Test::HasFatalFailure()) step();
  }

  Scheduler scheduler;
  bool is_ahead = false;
  Batch running;
  std::map<RequestId, std::shared_ptr<Sequence>> sequences;
  std::map<RequestId, int> cached_tokens;

 private:
  void launch(const ScheduledStep& scheduled) {
    running = scheduler.launch(scheduled, drafts_);
    const Step step = worker_input(running, capacity_).step;
    ASSERT_LE(step.num_tokens(), capacity_.num_tokens);
    ASSERT_LE(step.num_outputs(), capacity_.num_outputs);
    for (size_t group = 0; group < step.caches.size(); ++group) compute(step, group);
  }

  static std::vector<Token> prefix(const Chunk& chunk, int position) {
    std::vector<Token> tokens = chunk.sequence->tokens();
    tokens.insert(tokens.end(), chunk.drafts.begin(), chunk.drafts.end());
    tokens.resize(position + 1);
    return tokens;
  }

  // States are read before a step writes, and paged slots after.
  void compute(const Step& step, size_t group) {
    const auto [retention, num_blocks] = capacity_.cache_groups[group];
    const BlockTables& tables = step.caches[group];
    std::map<int, std::vector<Token>>& slots = slots_[group];
    const int size = retention.is_paged() ? capacity_.block_size : 1;
    for (int i = 0; i < std::ssize(running) && !retention.is_paged(); ++i) {
      ASSERT_EQ(slots[*tables.table_of(i)], prefix(running[i], running[i].positions.begin - 1));
    }
    for (int token = 0; token < step.num_tokens(); ++token) {
      ASSERT_LT(tables.slots[token], num_blocks * size);
      if (tables.slots[token] >= 0) {
        slots[tables.slots[token]] = prefix(running[step.sequence_of(token)], step.positions[token]);
      }
    }
    for (int i = 0; i < std::ssize(running) && retention.is_paged(); ++i) {
      const Range positions = running[i].positions;
      ASSERT_GT(positions.size(), 0);
      for (int at = retention.window > 0 ? std::max(positions.begin - retention.window + 1, 0) : 0;
           at < positions.end; ++at) {
        ASSERT_EQ(slots[tables.table_of(i)[at / size] * size + at % size], prefix(running[i], at));
      }
    }
  }

  // One draft in four is wrong.
  void draft(const Sequence& sequence) {
    for (int i = 0; i < std::min(max_drafts_, sequence.num_tokens_left() - 1); ++i) {
      drafts_[sequence.id].push_back((sequence.num_tokens() + i + (random_() % 4 == 0 ? 1 : 0)) % 2);
    }
  }

  Capacity capacity_;
  int max_drafts_;
  RequestId last_id_ = 0;
  std::mt19937 random_;
  Drafts drafts_;
  std::vector<std::map<int, std::vector<Token>>> slots_;  // by cache group
};

class RandomLoad {
 public:
  explicit RandomLoad(int seed) : random_(seed) {}

  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }

  // Of full, sliding and recurrent groups, in any mix.
  Capacity capacity() {
    const int block_size = between(1, 5);
    Capacity capacity{between(1, 20), between(1, 8), block_size};
    if (between(0, 3) > 0) {
      capacity.cache_groups.push_back({Retention(), ceil_div(24, block_size) + between(0, 6)});
    }
    for (int window = 0; capacity.cache_groups.empty() || (window < 9 && between(0, 1) == 0);) {
      const Retention retention = sliding(window += between(1, 9));
      capacity.cache_groups.push_back(
          {retention, retention.blocks_in_window(block_size) + between(0, 1) * between(0, 12)});
    }
    if (between(0, 1) == 0) capacity.cache_groups.push_back({kRecurrent, between(2, 16)});
    return capacity;
  }

  void run(Rehearsal& rehearsal) {
    for (int event = 0; event < 60 && !::testing::Test::HasFatalFailure(); ++event) {
      std::vector<Token> prompt(between(1, between(0, 1) == 0 ? 14 : 2));
      for (Token& token : prompt) token = between(0, 5) / 5;
      if (between(0, 2) == 0) rehearsal.add(prompt, between(1, 10), "", between(0, 4) / 4 * between(-1, 1));
      if (between(0, 9) == 0) rehearsal.scheduler.remove(between(1, 20));
      if (!rehearsal.is_idle()) rehearsal.step();
    }
    rehearsal.finish();
  }

 private:
  std::mt19937 random_;
};

TEST(Scheduler, EverySequenceReadsItsOwnPrefixAndNoBlockLeaks) {
  int64_t num_preemptions = 0;
  for (int round = 0; round < 300; ++round) {
    SCOPED_TRACE(round);
    RandomLoad load(round);
    const Capacity capacity = load.capacity();
    Rehearsal rehearsal(capacity, load.between(1, 6), load.between(0, 3),
                        load.between(0, 1) * load.between(1, 6));
    rehearsal.is_ahead = round % 2 == 0;
    ASSERT_NO_FATAL_FAILURE(load.run(rehearsal));
    for (int group = 0; group < std::ssize(capacity.cache_groups); ++group) {
      ASSERT_EQ(rehearsal.scheduler.cache().num_used_blocks(group), 0);
    }
    num_preemptions += rehearsal.scheduler.stats().num_preemptions;
  }
  EXPECT_GT(num_preemptions, 0);
}

TEST(Scheduler, ASlidingGroupHoldsOnlyAWindowAndStillServesTheNextTurn) {
  Rehearsal rehearsal({8, 8, 4, {{Retention(), 200}, {sliding(10), 12}}}, 4);
  const std::vector<Token> prompt(201, 7);
  rehearsal.add(prompt, 100);
  while (!rehearsal.is_idle()) {
    rehearsal.step();
    ASSERT_LE(rehearsal.scheduler.cache().num_used_blocks(1), sliding(10).blocks_in_window(4) + 2);
  }
  EXPECT_EQ(rehearsal.scheduler.stats().num_preemptions, 0);
  const RequestId again = rehearsal.add(prompt, 1);
  rehearsal.finish();
  EXPECT_EQ(rehearsal.cached_tokens[again], 200);
}

TEST(Scheduler, AStepWithDraftsIsScheduledWhileOneWithDraftsRuns) {
  Rehearsal rehearsal(capacity_of(16, 8, 40, 4), 4, 3);
  rehearsal.is_ahead = true;
  rehearsal.add({1, 2}, 50);
  for (int step = 0; step < 8; ++step) {
    rehearsal.step();
    ASSERT_EQ(rehearsal.running.size(), 1);
    EXPECT_EQ(rehearsal.running[0].drafts.size(), 3);
  }
}

TEST(Scheduler, CountsOnlyTheBlocksThatWereStillThereWhenARequestRan) {
  Rehearsal rehearsal(capacity_of(64, 8, 12, 4), 1);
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
    Rehearsal rehearsal(capacity_of(64, 8, 40, 4, num_states), 1);
    std::vector<int> cached;
    for (const char* salt : {"a", "b", "", "a", "ab", ""}) {
      const RequestId id = rehearsal.add(std::vector<Token>(9, 7), 1, salt);
      rehearsal.finish();
      cached.push_back(rehearsal.cached_tokens[id]);
    }
    EXPECT_EQ(cached, (std::vector{0, 0, 0, 8, 0, 8}));
  }
}

// It has the blocks of one prompt, and pauses after each two.
class SlowStore final : public BlockStore {
 public:
  explicit SlowStore(const Sequence& sequence)
      : digests_(sequence.digests().begin(), sequence.digests().end()) {}

  bool has(const BlockName& name) const override { return std::ranges::count(digests_, name.digest) > 0; }
  void keep(const BlockName& /*name*/, Time /*used_at*/) override {}

  std::vector<bool> restore(std::span<const BlockName> names, std::span<const int> /*blocks*/,
                            bool may_pause) override {
    std::vector<bool> is_restored(may_pause ? std::min<size_t>(names.size(), 2) : names.size(), true);
    turns.push_back(static_cast<int>(is_restored.size()));
    return is_restored;
  }

  std::vector<int> turns;

 private:
  std::vector<Digest> digests_;
};

class Restoring : public ::testing::Test {
 protected:
  static std::shared_ptr<Sequence> sequence(RequestId id, int length, int max_tokens) {
    const Request request{.prompt = std::vector<Token>(length, static_cast<Token>(id)),
                          .max_tokens = max_tokens};
    return std::make_shared<Sequence>(id, request, nullptr, SequenceSettings{1000, 4});
  }

  // Returns who got an output.
  static std::vector<RequestId> step(Scheduler& scheduler) {
    const Batch batch = scheduler.launch(scheduler.schedule({}), {});
    std::vector results(batch.size(), SampleResult{.drawn = 0});
    std::vector<Scheduler::Delivery> deliveries;
    scheduler.update(batch, results, deliveries);
    std::vector<RequestId> ids(deliveries.size());
    std::ranges::transform(deliveries, ids.begin(),
                           [](const auto& delivery) { return delivery.sequence->id; });
    return ids;
  }

  const std::shared_ptr<Sequence> stored = sequence(1, 33, 1);
  SlowStore store{*stored};
};

TEST_F(Restoring, ALongPrefixHoldsUpNeitherStreamsNorLaterRequests) {
  Scheduler scheduler({.capacity = capacity_of(64, 8, 32, 4), .store = &store});
  scheduler.add(sequence(2, 3, 100));
  EXPECT_EQ(step(scheduler), std::vector<RequestId>{2});
  EXPECT_TRUE(store.turns.empty());
  scheduler.add(stored);
  scheduler.add(sequence(3, 20, 1));
  EXPECT_EQ(step(scheduler), (std::vector<RequestId>{2, 3}));
  EXPECT_EQ(step(scheduler), std::vector<RequestId>{2});
  EXPECT_EQ(step(scheduler), std::vector<RequestId>{2});
  EXPECT_EQ(step(scheduler), (std::vector<RequestId>{2, 1}));
  EXPECT_EQ(store.turns, (std::vector{2, 2, 2, 2}));
  EXPECT_EQ(scheduler.stats().num_restored_tokens, 32);
}

TEST_F(Restoring, StopsPausingOnceOthersEvictWhatHasCome) {
  Scheduler scheduler({.capacity = capacity_of(64, 8, 10, 4), .store = &store});
  scheduler.add(stored);
  EXPECT_TRUE(step(scheduler).empty());
  scheduler.add(sequence(2, 35, 1));
  EXPECT_EQ(step(scheduler), std::vector<RequestId>{2});
  EXPECT_EQ(step(scheduler), std::vector<RequestId>{1});
  EXPECT_EQ(store.turns, (std::vector{2, 2, 7}));
}

TEST(Scheduler, AThresholdLeavesRoomBesideALongPrompt) {
  Rehearsal rehearsal(capacity_of(16, 4, 40, 4), 4, 0, 6);
  rehearsal.add(std::vector<Token>(50, 1), 16);
  rehearsal.add({2, 3, 4}, 16);
  const Batch chunks = rehearsal.scheduler.launch(rehearsal.scheduler.schedule({}), {});
  ASSERT_EQ(chunks.size(), 2);
  EXPECT_EQ(chunks[0].positions.size(), 6);
  EXPECT_EQ(chunks[1].positions.size(), 3);
}

TEST(Scheduler, RequestsThatArriveTogetherShareTheirPrefix) {
  Rehearsal rehearsal(capacity_of(64, 8, 20, 4), 8);
  for (int choice = 0; choice < 3; ++choice) rehearsal.add(std::vector<Token>(18, 7), 5);
  rehearsal.step();
  EXPECT_EQ(rehearsal.scheduler.stats().num_running, 3);
  EXPECT_EQ(rehearsal.scheduler.stats().num_used_blocks, 4 + 3);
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

  Rehearsal rehearsal{capacity_of(64, 8, 400, 4, 40), 4, 2};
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

TEST(Scheduler, AChoiceOfALongPromptDoesNotHoldUpTheQueueForASnapshotFarOff) {
  Rehearsal rehearsal(capacity_of(32, 8, 400, 4, 40), 4, 0, 8);
  for (int choice = 0; choice < 2; ++choice) rehearsal.add(std::vector<Token>(401, 7), 5);
  const RequestId behind = rehearsal.add({1, 2}, 5);
  rehearsal.step();
  EXPECT_EQ(rehearsal.sequences[behind]->num_generated(), 1);
}

TEST(Scheduler, ALongPromptDoesNotHoldUpDecoding) {
  Rehearsal rehearsal(capacity_of(8, 8, 40, 4), 8);
  rehearsal.add({1, 2}, 9);
  rehearsal.add(std::vector<Token>(100, 7), 1);
  for (int step = 1; step <= 5; ++step) {
    rehearsal.step();
    EXPECT_EQ(rehearsal.sequences[1]->num_generated(), step);
  }
}

class Sharing : public ::testing::Test {
 protected:
  // Until the request has its first token.
  int steps_for(RequestId id) {
    int count = 0;
    for (; rehearsal.sequences[id]->num_generated() == 0 && !HasFatalFailure(); ++count) rehearsal.step();
    return count;
  }

  RequestId add(int length, int priority = 0, int max_tokens = 1) {
    return rehearsal.add(std::vector<Token>(length, ++last_token), max_tokens, "", priority);
  }

  Rehearsal rehearsal{capacity_of(32, 8, 500, 4), 4};
  Token last_token = 1;
};

TEST_F(Sharing, AShortPromptPassesLongOnesThatRunOrWait) {
  const RequestId running = add(640);
  add(640);
  rehearsal.step();
  EXPECT_EQ(steps_for(add(20)), 1);
  EXPECT_EQ(steps_for(running), 19);
}

TEST_F(Sharing, WhatIsCachedOfAPromptDoesNotCountAsItsLength) {
  std::vector<Token> conversation(600, 1);
  steps_for(rehearsal.add(conversation, 1));
  add(640);
  rehearsal.step();
  conversation.resize(620, 0);
  EXPECT_EQ(steps_for(rehearsal.add(conversation, 1)), 1);
}

TEST_F(Sharing, PromptsOfLikeLengthsGoInTurn) {
  const RequestId first = add(320);
  const RequestId second = add(160);
  EXPECT_EQ(steps_for(first), 10);
  EXPECT_EQ(steps_for(second), 5);
}

TEST_F(Sharing, AFloodOfShortPromptsLeavesALongOneEveryOtherStep) {
  const RequestId long_one = add(640);
  for (int count = 0; count < 300; ++count) add(8);
  EXPECT_LE(steps_for(long_one), 2 * 20);
}

TEST_F(Sharing, NobodyPassesAPromptThatWaitsForBlocks) {
  add(900, 0, 90);
  steps_for(add(900, 0, 90));
  const RequestId blocked = add(900);
  const RequestId behind = add(4);
  rehearsal.step();
  rehearsal.step();
  EXPECT_EQ(rehearsal.sequences[behind]->num_generated(), 0);
  EXPECT_GT(steps_for(blocked), 0);
}

TEST_F(Sharing, PriorityGoesBeforeArrivalAndLength) {
  const RequestId early = add(320);
  rehearsal.step();
  const RequestId humble = add(4, 1);
  EXPECT_EQ(steps_for(add(320, -1)), 10);
  EXPECT_EQ(steps_for(early), 9);
  EXPECT_EQ(steps_for(humble), 1);
}

TEST_F(Sharing, AnUrgentRequestTakesTheSeatOfTheLeastUrgent) {
  const RequestId humble = add(4, 5, 100);
  for (int count = 0; count < 3; ++count) add(4, 0, 100);
  rehearsal.step();
  EXPECT_EQ(steps_for(add(4, 0, 100)), 1);
  EXPECT_EQ(rehearsal.sequences[humble]->num_generated(), 1);
  EXPECT_EQ(rehearsal.scheduler.stats().num_preemptions, 1);
  rehearsal.finish();
  EXPECT_EQ(rehearsal.sequences[humble]->num_generated(), 100);
}

TEST(Pacer, GivesStreamsASmallShareOfTheTimeBesideALongPrompt) {
  using std::chrono::milliseconds;
  Pacer pacer({.num_experts = 128, .top_k = 8}, 512);
  int num_prompt_steps = 0;
  int num_stream_steps = 0;
  while (num_prompt_steps < 100) {
    const int rows = pacer.next_prompt_rows(/*is_contended=*/true);
    ASSERT_TRUE(rows == 0 || rows == 512);
    pacer.record_step(milliseconds(rows == 0 ? 50 : 6400));
    ++(rows == 0 ? num_stream_steps : num_prompt_steps);
  }
  EXPECT_EQ(num_stream_steps, 4 * 99);
  EXPECT_EQ(pacer.next_prompt_rows(/*is_contended=*/false), INT_MAX);
  EXPECT_EQ(Pacer({}, 512).next_prompt_rows(/*is_contended=*/true), 128);
}

}  // namespace
}  // namespace moraine::testing
