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
// then pieces of prompts, by priority and then first come first served. But a prompt passes one that is many
// times as long, in a step of its own, and never in two steps running. When blocks run out the sequence that
// ranks last gives up its own, and is computed again later. Prompts that must be taken whole
// fill a step in turn, as far as they fit.
//
// A step goes through schedule(), launch() and update(). The next may be scheduled before that update, and is
// launched after it. Its blocks are offered for reuse at once, so that sequences which arrive together share
// their prefix too; so between schedule() and launch(), only update() and clear() may take a sequence away.
//
// With pipeline stages, as many steps are launched before the first is updated. A sequence that awaits a
// token sits those out, the ones that decode are spread evenly over them, and a prompt's pieces follow one
// another.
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

  // Not empty, unless it is idle, a step is running, prompts get no rows, or one is being restored. It counts
  // on every sequence of a running step to go on. `max_prompt_rows` does not bind prompts that pass others.
  ScheduledStep schedule(const Drafts& drafts, int max_prompt_rows = INT_MAX, bool may_restore = true);
  Batch launch(const ScheduledStep& step, const Drafts& drafts);

  // Advances the sequences by the results, one for each output row, and removes those that finish.
  void update(const Batch& batch, std::span<SampleResult> results, std::vector<Delivery>& deliveries);

  // In tokens to compute, until the prompt of a sequence that is not here yet would be done.
  int64_t cost_of(const Sequence& sequence) const;

  bool is_idle() const { return by_id_.empty(); }
  bool has(RequestId id) const { return by_id_.contains(id); }
  bool has_waiting() const { return !waiting_.empty(); }
  bool has_streams() const;               // sequences that are decoding
  bool has_long_prompt() const;           // that runs, and has more left than a step holds
  bool has_any_of_a_long_prompt() const;  // from before its first step to its last
  bool is_restoring() const;              // a sequence waits for its turn at the store
  CacheManager& cache() { return cache_; }
  SchedulerStats stats() const;

 private:
  struct Entry {
    std::shared_ptr<Sequence> sequence;
    bool is_running = false;
    int num_computed = 0;     // positions that are in the cache, or will be after the steps that run
    int num_launched = 0;     // of those steps have rows of it, and so it cannot be admitted anew
    bool is_awaited = false;  // the last of them has outputs too
    bool is_settled = true;   // the cache manager has been told how that one ends
    std::optional<std::chrono::steady_clock::time_point> first_scheduled_at;
    int num_cached_tokens = 0;  // at that time
    CacheManager::Restoration restoration;
  };

  static bool is_decoding(const Entry& entry);
  static int priority_of(const Entry& entry) { return entry.sequence->request.priority; }
  static std::list<Entry>::iterator end_of_peers(std::list<Entry>& entries, const Entry& entry);
  Entry* find(RequestId id);
  bool has_rows() const { return tokens_left_ > 0 && outputs_left_ > 0; }
  bool has_seat() const { return std::ssize(running_) < settings_.options.max_num_seqs; }
  bool can_start(const Entry& entry) const;
  int most_rows_of_a_prompt() const;

  void make_way_for_priority();
  void settle(Entry& entry);
  std::vector<Entry*> make_room_for_running();
  void add_decoding_shares(std::span<Entry* const> entries, const Drafts& drafts, ScheduledStep& step);
  std::vector<Entry*> line_of_prompts(std::span<Entry* const> running, bool may_admit);
  void add_whole_prompts(std::span<Entry* const> line, ScheduledStep& step);
  bool add_passing_shares(std::span<Entry* const> line, ScheduledStep& step);
  void add_shares_in_turn(std::span<Entry* const> line, ScheduledStep& step);
  void add_prompt_share(const Entry& entry, ScheduledStep& step);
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

  bool were_passed_ = false;  // in the last step that had prompts

  // Of the step that is being scheduled.
  int tokens_left_ = 0;
  int outputs_left_ = 0;
  bool may_restore_ = true;  // until one sequence has used up the turn of the store
};

}  // namespace moraine
