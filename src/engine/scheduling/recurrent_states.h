#pragma once

#include <set>
#include <span>

#include "base/numbers.h"
#include "engine/scheduling/sequence.h"
#include "engine/scheduling/slot_pool.h"

namespace moraine {

// The scheduler's part for layers with a recurrent state, which cannot be cut at any token as a paged cache
// can. A step saves the state wherever a sequence may have to go on from: after its last real token, after
// each draft, and at some block boundaries, as snapshots for the prefix cache.
class RecurrentStates {
 public:
  RecurrentStates(int num_slots, int block_size, bool keeps_snapshots)
      : block_size_(block_size), keeps_snapshots_(keeps_snapshots), pool_(num_slots) {}

  int num_free() const { return pool_.num_free(); }
  int num_used() const { return pool_.num_used(); }

  // How many of the cached blocks that end these prefixes a sequence can skip.
  int num_skippable(std::span<const PrefixId> prefixes) const;

  // Not without a free slot, nor from a snapshot that this very step is to make.
  bool can_start_from(PrefixId prefix) const;

  // `num_cached_blocks` counts those that it could not skip, too.
  void start(Sequence& sequence, PrefixId prefix, int num_cached_blocks);

  // Chooses the saves of a step that computes `positions`. Needs a free slot for each draft.
  void plan(Sequence& sequence, Range positions);

  // After that step, once the sequence knows how far it has come.
  void settle(Sequence& sequence);

  void release(Sequence& sequence);

 private:
  int last_prompt_boundary(const Sequence& sequence) const;
  bool wants_snapshot(const Sequence& sequence, int num_blocks, int last_in_step) const;
  void keep_snapshot(Sequence& sequence, int slot, int num_blocks);

  int block_size_;
  bool keeps_snapshots_;
  SlotPool<PrefixId> pool_;
  std::set<PrefixId> unwritten_;  // snapshots of the step under way
};

}  // namespace moraine
