#pragma once

#include <climits>
#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "engine/cache/block_store.h"
#include "engine/cache/group_manager.h"

namespace moraine {

// Decides which blocks of a replica's cache each sequence holds, in every cache group. It touches no memory
// of theirs. Steps run in the order in which they are launched, so a block may be given up, or offered to
// others, while a step that uses it is still to run.
class CacheManager {
 public:
  struct Admission {
    int num_cached_tokens = 0;
    int num_restored_tokens = 0;  // of those
  };

  // What a waiting sequence would find.
  struct Lookup {
    bool has_room = false;
    int num_cached_tokens = 0;  // in the store too
  };

  // A long prefix comes from the store in several calls of admit(), with steps in between.
  struct RestoreState {
    bool is_under_way = false;    // the last call was refused for that, and not for want of room
    int num_in_memory = INT_MAX;  // blocks, before any was restored
    int num_missing = INT_MAX;    // after the last call
  };

  // With a store, admit() may not be called while a step runs.
  explicit CacheManager(const Capacity& capacity, BlockStore* store = nullptr);

  // The longest prefix in memory that every group can resume from.
  PrefixHit find_prefix(const Sequence& sequence) const { return find_prefix(sequence, Reach::memory); }
  Lookup look_up(const Sequence& sequence) const;

  // Takes that prefix, from the store too if it may, and the blocks to resume with. Nothing if there is no
  // room, or the prefix has yet to be restored.
  std::optional<Admission> admit(const Sequence& sequence, RestoreState& restore_state, bool may_restore);
  bool can_admit(const Sequence& sequence) const { return can_admit(sequence, find_prefix(sequence)); }

  // Gives up the blocks that computing these positions has no need of.
  void trim(const Sequence& sequence, Range positions);

  // Makes room for `num_positions`, as far as blocks are free. Returns the room that it has.
  int reserve(const Sequence& sequence, int num_positions);
  int max_drafts() const;

  // Offers the filled blocks among its first positions to other sequences.
  void publish(const Sequence& sequence, int num_positions);

  // Before a step that computes `positions`, and after it, once it is known which drafts were accepted.
  std::vector<GroupBlocks> launch(const Sequence& sequence, Range positions);
  void commit(const Sequence& sequence, int num_computed);

  void release(const Sequence& sequence);

  // The blocks that it takes to resume the sequence after its first `num_blocks`, each group's last first.
  std::vector<BlockName> blocks_to_resume(const Sequence& sequence, int num_blocks) const;
  std::optional<int> find_block(const BlockName& name) const {
    return groups_[name.group]->pool.find(name.digest);
  }

  // Makes it the last to be evicted. False if it is not there.
  bool touch(const BlockName& name);

  // Publishes a block once `write` has filled it, unless the group has the digest already, or no block free.
  void import_block(int group, const Digest& digest, const std::function<void(int block)>& write);

  int num_used_blocks(int group) const { return groups_[group]->pool.num_used(); }

  // Of the fullest paged group, counted in blocks of the first.
  int occupancy() const;

 private:
  enum class Reach { memory, store_too };

  // How much of a running sequence the store has been asked to keep.
  struct SaveState {
    BlockStore::Time admitted_at;
    int num_shared = 0;
    int num_computed = 0;  // in blocks, like the others
    int num_kept = 0;
  };

  PrefixHit find_prefix(const Sequence& sequence, Reach reach) const;
  int longest_hit(int group, std::span<const Digest> digests, Reach reach) const;
  bool can_admit(const Sequence& sequence, PrefixHit hit) const;
  bool restore(const Sequence& sequence, int num_blocks, RestoreState& restore_state);
  void keep(const Sequence& sequence, int num_blocks, bool is_resume_point);

  int block_size_;
  std::vector<CacheGroup> sizes_;
  std::vector<std::unique_ptr<GroupManager>> groups_;
  BlockStore* store_;
  std::unordered_map<RequestId, SaveState> save_states_;
};

}  // namespace moraine
