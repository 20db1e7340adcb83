#pragma once

#include <list>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/cache/cache_manager.h"
#include "engine/options.h"
#include "engine/scheduling/scheduled_step.h"
#include "engine/stats.h"

namespace moraine {

// Decides what each step of a replica runs, in this order:
// - Decodes: a token for every sequence that is decoding, and then their drafts.
// - Prefills: chunks of prompts, by priority and then first come first served. A short prompt may overtake
// one
//   that is many times as long, in a step of its own, but never in two steps in a row. A model that cannot
//   chunk its prompts gets as many whole ones as fit.
// When blocks run out the sequence that ranks last is preempted: it frees its own, and is computed again
// later.
//
// A step goes through schedule(), launch() and update(). The next may be scheduled before that update, and is
// launched after it. Its blocks are offered for reuse at once, so that sequences which arrive together share
// their prefix too; so between schedule() and launch(), only update() and clear() may take a sequence away.
//
// With pipeline stages, one step for each is launched before the first is updated. A sequence that awaits a
// token is left out until it has it, decodes are spread evenly over the steps in flight, and the chunks of a
// prompt follow one another through the stages.
class Scheduler {
 public:
  struct Settings {
    Capacity capacity;  // which every sequence fits alone
    SchedulerOptions options;
    int max_drafts = 0;
    int num_lookahead_slots = 0;  // that a draft head writes beyond a chunk
    BlockStore* store = nullptr;  // with one, no step is scheduled ahead while a sequence waits
    int num_stages = 1;
  };

  struct Delivery {
    std::shared_ptr<const Sequence> sequence;
    Output output;
  };

  explicit Scheduler(Settings settings);

  void add(std::shared_ptr<Sequence> sequence);

  // Ignores an id that is not here.
  void remove(RequestId id);

  // Gives up every sequence, and forgets the cache, which a failed step may have left half written.
  std::vector<std::shared_ptr<const Sequence>> clear();

  // The step is empty only if nothing is here, a step is running, `max_prompt_rows` is 0, or a prefix is
  // being restored. It assumes that no sequence of a running step finishes. Prompts that overtake are not
  // held to `max_prompt_rows`.
  ScheduledStep schedule(const Drafts& drafts, int max_prompt_rows = INT_MAX, bool may_restore = true);
  Batch launch(const ScheduledStep& step, const Drafts& drafts);

  // Advances the sequences by the results, one for each output row, and removes those that finish.
  void update(const Batch& batch, std::span<SampleResult> results, std::vector<Delivery>& deliveries);

  // An estimate of the tokens that this replica would compute until a new sequence's prompt is done.
  int64_t backlog_for(const Sequence& sequence) const;

  bool is_idle() const { return by_id_.empty(); }
  bool has(RequestId id) const { return by_id_.contains(id); }
  bool has_waiting() const { return !waiting_.empty(); }
  bool has_decodes() const;
  // A running prompt has more left than one step holds.
  bool has_multi_step_prefill() const;
  // A prompt that is running, or is the next to start, had more than a few hundred tokens to compute.
  bool has_long_prefill() const;
  // A waiting sequence has more of its prefix to get from the store.
  bool is_restoring() const;
  CacheManager& cache() { return cache_; }
  SchedulerStats stats() const;

 private:
  struct Entry {
    std::shared_ptr<Sequence> sequence;
    bool is_running = false;
    int num_computed = 0;          // positions that are in the cache, or will be after the steps in flight
    int num_chunks_in_flight = 0;  // while it has any, it cannot be admitted again
    bool awaits_output = false;    // the last of those chunks gives logits
    bool is_committed = true;      // the cache manager has been told where that chunk ended
    std::optional<std::chrono::steady_clock::time_point> first_scheduled_at;
    int num_cached_tokens = 0;  // at that time
    CacheManager::RestoreState restore_state;
  };

  static bool is_decoding(const Entry& entry);
  static int priority_of(const Entry& entry) { return entry.sequence->request.priority; }
  static std::list<Entry>::iterator end_of_priority(std::list<Entry>& entries, const Entry& entry);
  Entry* find(RequestId id);
  bool has_budget() const { return token_budget_ > 0 && output_budget_ > 0; }
  bool has_free_slot() const { return std::ssize(running_) < settings_.options.max_num_seqs; }
  bool can_start(const Entry& entry) const;
  int max_chunk_tokens() const;

  void preempt_for_priority();
  void commit(Entry& entry);
  std::vector<Entry*> reserve_for_running();
  void schedule_decodes(std::span<Entry* const> entries, const Drafts& drafts, ScheduledStep& step);
  std::vector<Entry*> prefill_queue(std::span<Entry* const> running, bool may_admit);
  void schedule_whole_prompts(std::span<Entry* const> queue, ScheduledStep& step);
  bool schedule_overtaking_prefills(std::span<Entry* const> queue, ScheduledStep& step);
  void schedule_prefills_in_order(std::span<Entry* const> queue, ScheduledStep& step);
  void schedule_chunk(const Entry& entry, ScheduledStep& step);
  bool admit(Entry& entry);
  void preempt_last();
  static PromptProgress progress_of(const Entry& entry, const Chunk& chunk);
  void count_drafts(std::span<const Token> drafts, std::span<const Token> drawn);

  Settings settings_;
  CacheManager cache_;
  SchedulerStats totals_;

  // By priority, and then in the order in which they came there.
  std::list<Entry> running_;
  std::list<Entry> waiting_;
  std::unordered_map<RequestId, std::list<Entry>::iterator> by_id_;

  bool has_just_overtaken_ = false;  // in the last step that had prompts

  // Of the step that is being scheduled.
  int token_budget_ = 0;
  int output_budget_ = 0;
  bool may_restore_ = true;  // until one sequence has used up the time for restoring
};

}  // namespace moraine
