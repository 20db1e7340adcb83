#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/cache/group_manager.h"

namespace moraine {

// Decides which blocks of a replica's cache each sequence holds, in every cache group. It touches no memory
// of theirs. Steps run in the order in which they are launched, so a block may be given up, or offered to
// others, while a step that uses it is still to run.
class CacheManager {
 public:
  explicit CacheManager(const Capacity& capacity);

  // The longest prefix that every group can go on from.
  PrefixHit find_prefix(const Sequence& sequence) const;

  // Takes that prefix and the blocks to go on with, or nothing. Returns how many tokens are cached.
  std::optional<int> admit(const Sequence& sequence);

  // Gives up the blocks that computing these positions has no need of.
  void trim(const Sequence& sequence, Range positions);

  // Makes room for `num_positions`, as far as blocks are free. Returns the room that it has.
  int reserve(const Sequence& sequence, int num_positions);
  int max_drafts() const;

  // Offers the filled blocks among its first positions to other sequences.
  void publish(const Sequence& sequence, int num_positions);

  // Before a step that computes `positions`, and after it, once the sequence knows how far it has come.
  std::vector<GroupBlocks> launch(const Sequence& sequence, Range positions);
  void settle(const Sequence& sequence, int num_computed);

  void release(const Sequence& sequence);

  // Calls `read` with each block that find_prefix() counts on, the last first.
  void export_prefix(const Sequence& sequence,
                     const std::function<void(int group, const Digest& digest, int block)>& read) const;

  // Publishes a block once `write` has filled it, unless the group has the digest already, or no block free.
  void import_block(int group, const Digest& digest, const std::function<void(int block)>& write);

  int num_used_blocks(int group) const { return groups_[group]->pool.num_used(); }

  // Of the fullest paged group, counted in blocks of the first.
  int occupancy() const;

 private:
  int longest_hit(const GroupManager& group, std::span<const Digest> digests) const;

  int block_size_;
  std::vector<CacheGroup> sizes_;
  std::vector<std::unique_ptr<GroupManager>> groups_;
};

}  // namespace moraine
