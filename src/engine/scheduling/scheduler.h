#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/numbers.h"
#include "engine/scheduling/block_pool.h"
#include "engine/scheduling/recurrent_states.h"
#include "engine/scheduling/sequence.h"
#include "graph/device.h"

namespace moraine {

// One sequence's part of a step.
struct Chunk {
  Sequence* sequence;
  Range positions;         // of its tokens, and then of all its drafts
  Range output_positions;  // the last of them, whose logits are wanted; maybe none
};

// Decides what each step runs: a token for every sequence that is decoding, then their drafts, then pieces of
// prompts, first come first served. When blocks run out the newest sequence gives up its own, and is computed
// again later.
class Scheduler {
 public:
  struct Counters {
    int64_t num_prefix_queries = 0;
    int64_t num_prefix_hits = 0;
    int64_t num_preemptions = 0;
  };

  struct Settings {
    Capacity capacity;  // which every sequence fits alone
    int max_num_seqs = 0;
    bool share_prefixes = true;

    // What a draft head caches at a position depends on the token after it too, so a block is found by that.
    bool reads_next_token = false;

    int long_prefill_token_threshold = 0;  // 0 lets one prompt fill a step
  };

  explicit Scheduler(const Settings& settings)
      : capacity_(settings.capacity),
        max_num_seqs_(settings.max_num_seqs),
        share_prefixes_(settings.share_prefixes),
        lookahead_(settings.reads_next_token ? 1 : 0),
        max_prompt_chunk_(settings.long_prefill_token_threshold > 0 ? settings.long_prefill_token_threshold
                                                                    : capacity_.num_tokens),
        pool_(capacity_.num_blocks),
        states_(new_states()) {}

  void add(Sequence sequence);

  // Ignores an id that is not here. The sequence leaves chunks() too: its chunk must be running or have run,
  // or be one that schedule_ahead() gave to an awaited token.
  void remove(RequestId id);

  // Gives up every sequence, and forgets the cache, which a failed step may have left half written.
  std::list<Sequence> clear();

  // Not empty unless idle. The step must run before the next call of another method: its blocks are
  // offered for reuse at once, so that sequences which arrive together share their prefix too.
  std::span<const Chunk> schedule();

  // In place of settle() and then schedule(), while a step without drafts or scoring still runs. It counts on
  // every sequence that draws a token to go on.
  void schedule_ahead();

  std::span<const Chunk> chunks() const { return chunks_; }

  // After the step, once its sequences have been moved on.
  void settle();

  // Gives a running sequence room for `num_positions`, as far as blocks are free. Returns the room it has.
  int reserve(Sequence& sequence, int num_positions);

  // How much of a sequence that is not here yet would come from the cache.
  int num_cached_tokens(const Sequence& sequence) const;

  int64_t backlog_tokens() const;
  int num_sequences() const { return static_cast<int>(by_id_.size()); }
  bool is_idle() const { return by_id_.empty(); }
  const std::list<Sequence>& running() const { return running_; }
  const std::list<Sequence>& waiting() const { return waiting_; }
  int num_used_blocks() const { return pool_.num_used(); }
  int num_used_states() const { return states_ ? states_->num_used() : 0; }
  const Counters& counters() const { return counters_; }

 private:
  // The cached blocks that a sequence can start after.
  struct Hits {
    std::vector<int> blocks;
    std::vector<PrefixId> prefixes;
    int num_found = 0;  // with those that lack a recurrent state to go on from

    PrefixId prefix() const { return prefixes.empty() ? kEmptyPrefix : prefixes.back(); }
  };

  bool has_room() const { return tokens_left_ > 0 && outputs_left_ > 0; }
  int blocks_missing(const Sequence& sequence) const;
  std::optional<RecurrentStates> new_states() const;
  BlockKey key_of_block(const Sequence& sequence, std::span<const PrefixId> before) const;

  Hits find_prefix(const Sequence& sequence) const;

  void add_decoding_chunks();
  bool grow(Sequence& sequence);
  void preempt_newest();
  bool admit(Sequence& sequence);
  void add_chunk(Sequence& sequence);
  void publish_blocks(Sequence& sequence);
  void release_blocks(Sequence& sequence);

  Capacity capacity_;
  int max_num_seqs_;
  bool share_prefixes_;
  int lookahead_;
  int max_prompt_chunk_;
  BlockPool pool_;
  std::optional<RecurrentStates> states_;
  Counters counters_;

  // Oldest first; all that run are older than all that wait.
  std::list<Sequence> running_;
  std::list<Sequence> waiting_;
  std::unordered_map<RequestId, std::list<Sequence>::iterator> by_id_;

  std::vector<Chunk> chunks_;
  int tokens_left_ = 0;
  int outputs_left_ = 0;
};

}  // namespace moraine
