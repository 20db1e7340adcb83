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

  bool has_block(int index) const override { return retention_.has_block(index, block_size_); }

  bool can_admit(const Sequence& sequence, PrefixHit hit) const override {
    int num_taken = retention_.count_blocks(blocks_on_admission(sequence, hit), block_size_) -
                    retention_.count_blocks(hit.num_blocks, block_size_);
    for (int index = first_needed_block(hit.num_blocks * block_size_); index < hit.num_blocks; ++index) {
      if (has_block(index) && !pool.is_used(*pool.find(sequence.digests()[index]))) ++num_taken;
    }
    return num_taken <= pool.num_free();
  }

  void admit(const Sequence& sequence, PrefixHit hit) override {
    Holding& held = holdings_[sequence.id];
    held = {.first = first_needed_block(hit.num_blocks * block_size_),
            .num_published = hit.num_blocks,
            .num_shared = hit.num_shared};
    held.table.resize(hit.num_blocks, BlockTables::kNone);
    for (int index = held.first; index < hit.num_blocks; ++index) {
      if (has_block(index)) pool.retain(held.table[index] = *pool.find(sequence.digests()[index]));
    }
    reserve(sequence, blocks_on_admission(sequence, hit) * block_size_);
  }

  void trim(const Sequence& sequence, Range positions) override {
    Holding& held = holdings_.at(sequence.id);
    shorten(held.table, ceil_div(positions.end, block_size_));
    // A later prompt mostly resumes from the end of this one, or from where this one left an earlier one.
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
    while (room() < num_positions) {
      const bool takes_block = has_block(static_cast<int>(table.size()));
      if (takes_block && pool.num_free() == 0) break;
      table.push_back(takes_block ? pool.allocate() : BlockTables::kNone);
    }
    return room();
  }

  void publish(const Sequence& sequence, int num_blocks) override {
    Holding& held = holdings_.at(sequence.id);
    for (int& index = held.num_published; index < num_blocks; ++index) {
      if (held.table[index] != BlockTables::kNone) pool.publish(held.table[index], sequence.digests()[index]);
    }
  }

  GroupBlocks launch(const Sequence& sequence, Range /*positions*/) override {
    return {holdings_.at(sequence.id).table};
  }

  void release(const Sequence& sequence) override {
    shorten(holdings_.extract(sequence.id).mapped().table, 0);
  }

 private:
  struct Holding {
    std::vector<int> table;
    int first = 0;  // that it still has
    int num_published = 0;
    int num_shared = 0;
  };

  bool is_sliding() const { return retention_.kind == Retention::Kind::sliding; }

  // Last block first, so that the end of a prefix is evicted before its start.
  void shorten(std::vector<int>& table, int length) {
    for (; std::ssize(table) > length; table.pop_back()) {
      if (table.back() != BlockTables::kNone) pool.release(table.back());
    }
  }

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
