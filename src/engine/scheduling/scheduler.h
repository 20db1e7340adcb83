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

// Decides what each step of a replica runs: a token for every sequence that is decoding, then their drafts,
// then pieces of prompts, first come first served. When blocks run out the newest sequence gives up its own,
// and is computed again later.
//
// A step goes through schedule(), launch() and update(). The next may be scheduled before that update, and is
// launched after it. Its blocks are offered for reuse at once, so that sequences which arrive together share
// their prefix too; so between schedule() and launch(), only update() and clear() may take a sequence away.
class Scheduler {
 public:
  struct Settings {
    Capacity capacity;  // which every sequence fits alone
    SchedulerOptions options;
    int max_drafts = 0;
    int num_lookahead_slots = 0;  // that a draft head writes beyond a chunk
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

  // Not empty, unless it is idle or a step is running. It counts on every sequence of that one to go on.
  ScheduledStep schedule(const Drafts& drafts);
  Batch launch(const ScheduledStep& step, const Drafts& drafts);

  // Advances the sequences by the results, one for each output row, and removes those that finish.
  void update(const Batch& batch, std::span<SampleResult> results, std::vector<Delivery>& deliveries);

  // In tokens to compute, until the prompt of a sequence that is not here yet would be done.
  int64_t cost_of(const Sequence& sequence) const;

  bool is_idle() const { return by_id_.empty(); }
  CacheManager& cache() { return cache_; }
  SchedulerStats stats() const;

 private:
  struct Entry {
    std::shared_ptr<Sequence> sequence;
    bool is_running = false;
    int num_computed = 0;     // positions that are in the cache, or will be after the step that runs
    bool is_awaited = false;  // that step has outputs for it
    std::optional<std::chrono::steady_clock::time_point> first_scheduled_at;
    int num_cached_tokens = 0;  // at that time
  };

  static bool is_decoding(const Entry& entry);
  Entry* find(RequestId id);
  bool has_rows() const { return tokens_left_ > 0 && outputs_left_ > 0; }

  std::vector<Entry*> make_room_for_running();
  void add_decoding_shares(std::span<Entry* const> entries, const Drafts& drafts, ScheduledStep& step);
  void add_prompt_share(const Entry& entry, ScheduledStep& step);
  bool admit(Entry& entry);
  void preempt_newest();
  void count_drafts(std::span<const Token> drafts, std::span<const Token> drawn);

  Settings settings_;
  CacheManager cache_;
  SchedulerStats totals_;

  // Oldest first; all that run are older than all that wait.
  std::list<Entry> running_;
  std::list<Entry> waiting_;
  std::unordered_map<RequestId, std::list<Entry>::iterator> by_id_;

  // Of the step that is being scheduled.
  int tokens_left_ = 0;
  int outputs_left_ = 0;
};

}  // namespace moraine
