#pragma once

#include <bit>
#include <climits>
#include <memory>
#include <vector>

#include "engine/cache/block_pool.h"
#include "engine/sequence.h"
#include "graph/step.h"

namespace moraine {

// How much of a sequence the cache has, in blocks.
struct PrefixHit {
  int num_blocks = 0;  // that it can skip
  int num_shared = 0;  // that the first group has: as far as earlier prompts were the same
};

// Whether a later prompt is likely to diverge from this one after so many blocks: 0, 1, 2, 4, ... blocks
// before its end, or where this one diverged from an earlier one. With these few places, a prompt recomputes
// at most as much again as the part in which it differs.
inline bool is_likely_branch(int num_blocks, int last_boundary, int num_shared) {
  const auto distance = static_cast<unsigned>(last_boundary - num_blocks);
  return distance == 0 || std::has_single_bit(distance) || num_blocks == num_shared;
}

// What one sequence has of one cache group in one step. See BlockTables.
struct GroupBlocks {
  std::vector<int> table;
  std::vector<int> saves;  // of a recurrent state, by token
};

// Which blocks of one cache group each sequence holds. CacheManager says what the calls are for.
class GroupManager {
 public:
  GroupManager(int num_blocks, int block_size) : pool(num_blocks), block_size_(block_size) {}
  virtual ~GroupManager() = default;

  // To resume from a position, a sequence needs the blocks from this one up to there.
  virtual int first_needed_block(int position) const = 0;

  // False for a place in a table where no entry ends.
  virtual bool has_block(int /*index*/) const { return true; }

  virtual bool can_admit(const Sequence& sequence, PrefixHit hit) const = 0;
  virtual void admit(const Sequence& sequence, PrefixHit hit) = 0;
  virtual void trim(const Sequence& /*sequence*/, Range /*positions*/) {}
  virtual int reserve(const Sequence& /*sequence*/, int /*num_positions*/) { return INT_MAX; }
  virtual int max_drafts() const { return INT_MAX; }
  virtual void publish(const Sequence& sequence, int num_blocks) = 0;
  virtual GroupBlocks launch(const Sequence& sequence, Range positions) = 0;
  virtual void commit(const Sequence& /*sequence*/, int /*num_computed*/) {}
  virtual void release(const Sequence& sequence) = 0;

  int last_prompt_boundary(const Sequence& sequence) const {
    return (static_cast<int>(sequence.request.prompt.size()) - 1) / block_size_;
  }

  BlockPool pool;

 protected:
  int block_size_;
};

std::unique_ptr<GroupManager> make_paged_manager(const CacheGroup& group, int block_size);
std::unique_ptr<GroupManager> make_recurrent_manager(const CacheGroup& group, int block_size);

}  // namespace moraine
