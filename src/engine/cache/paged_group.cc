#include <algorithm>

#include "engine/cache/group_manager.h"

namespace moraine {
namespace {

// Layers with a block for every few positions. With a sliding window, blocks go back as they leave it.
class PagedManager final : public GroupManager {
 public:
  PagedManager(const CacheGroup& group, int block_size)
      : GroupManager(group.num_blocks, block_size), retention_(group.retention) {}

  int first_needed_block(int position) const override {
    return is_sliding() ? std::max(position - retention_.window + 1, 0) / block_size_ : 0;
  }

  bool can_admit(const Sequence& sequence, PrefixHit hit) const override {
    int num_taken = blocks_on_admission(sequence, hit) - hit.num_blocks;
    for (int index = first_needed_block(hit.num_blocks * block_size_); index < hit.num_blocks; ++index) {
      if (!pool.is_used(*pool.find(sequence.digests()[index]))) ++num_taken;
    }
    return num_taken <= pool.num_free();
  }

  void admit(const Sequence& sequence, PrefixHit hit) override {
    Holding& held = holdings_[sequence.id];
    held = {.first = first_needed_block(hit.num_blocks * block_size_),
            .num_published = hit.num_blocks,
            .num_shared = hit.num_shared};
    held.table.resize(held.first, BlockTables::kNone);
    for (int index = held.first; index < hit.num_blocks; ++index) {
      pool.retain(held.table.emplace_back(*pool.find(sequence.digests()[index])));
    }
    reserve(sequence, blocks_on_admission(sequence, hit) * block_size_);
  }

  void trim(const Sequence& sequence, Range positions) override {
    Holding& held = holdings_.at(sequence.id);
    for (; std::ssize(held.table) > ceil_div(positions.end, block_size_); held.table.pop_back()) {
      pool.release(held.table.back());
    }
    // A later prompt mostly goes on from the end of this one, or from where this one left an earlier one.
    const auto serves = [&](int boundary) {
      return Range{first_needed_block(boundary * block_size_), boundary}.contains(held.first);
    };
    for (; held.first < first_needed_block(positions.begin); ++held.first) {
      const bool is_wanted = serves(last_prompt_boundary(sequence)) || serves(held.num_shared);
      pool.release(std::exchange(held.table[held.first], BlockTables::kNone),
                   is_wanted ? BlockPool::Eviction::in_turn : BlockPool::Eviction::first);
    }
  }

  int reserve(const Sequence& sequence, int num_positions) override {
    std::vector<int>& table = holdings_.at(sequence.id).table;
    const auto room = [&] { return static_cast<int>(table.size()) * block_size_; };
    while (room() < num_positions && pool.num_free() > 0) table.push_back(pool.allocate());
    return room();
  }

  void publish(const Sequence& sequence, int num_blocks) override {
    Holding& held = holdings_.at(sequence.id);
    for (int& index = held.num_published; index < num_blocks; ++index) {
      if (index >= held.first) pool.publish(held.table[index], sequence.digests()[index]);
    }
  }

  GroupBlocks launch(const Sequence& sequence, Range /*positions*/) override {
    return {holdings_.at(sequence.id).table};
  }

  // Last block first, so that the end of a prefix is evicted before its start.
  void release(const Sequence& sequence) override {
    Holding held = std::move(holdings_.extract(sequence.id).mapped());
    for (; std::ssize(held.table) > held.first; held.table.pop_back()) pool.release(held.table.back());
  }

 private:
  struct Holding {
    std::vector<int> table;
    int first = 0;  // that it still has
    int num_published = 0;
    int num_shared = 0;
  };

  bool is_sliding() const { return retention_.kind == Retention::Kind::sliding; }

  // For all its tokens, or a window of them, so that a prompt is not begun only to be preempted by itself.
  int blocks_on_admission(const Sequence& sequence, PrefixHit hit) const {
    const int all = ceil_div(sequence.num_tokens(), block_size_);
    if (!is_sliding()) return all;
    return std::min(
        all, first_needed_block(hit.num_blocks * block_size_) + retention_.blocks_in_window(block_size_));
  }

  Retention retention_;
  std::unordered_map<RequestId, Holding> holdings_;
};

}  // namespace

std::unique_ptr<GroupManager> make_paged_manager(const CacheGroup& group, int block_size) {
  return std::make_unique<PagedManager>(group, block_size);
}

}  // namespace moraine
