#include <algorithm>

#include "engine/cache/group_manager.h"

namespace moraine {
namespace {

// Layers whose block is a state, which cannot be cut at any token as a paged cache can. A step saves the
// state wherever a sequence may have to resume from: after its last real token, after each draft, and at some
// block boundaries, as snapshots for the prefix cache.
class RecurrentManager final : public GroupManager {
 public:
  using GroupManager::GroupManager;

  int first_needed_block(int position) const override { return std::max(position / block_size_ - 1, 0); }

  // It waits while another sequence is about to save a snapshot that it could start from.
  bool can_admit(const Sequence& sequence, PrefixHit hit) const override {
    for (const auto& [id, other] : holdings_) {
      const int first = std::max(other.num_tokens / block_size_, hit.num_blocks) + 1;
      for (int count = first; count <= std::min(other.num_published, hit.num_shared); ++count) {
        const bool is_same = other.sequence->digests()[count - 1] == sequence.digests()[count - 1];
        if (is_same && wants_snapshot(other, count, 0)) return false;
      }
    }
    const std::optional<int> snapshot = snapshot_after(sequence, hit.num_blocks);
    return pool.num_free() > (snapshot && !pool.is_used(*snapshot) ? 1 : 0);
  }

  void admit(const Sequence& sequence, PrefixHit hit) override {
    const std::optional<int> snapshot = snapshot_after(sequence, hit.num_blocks);
    if (snapshot) pool.retain(*snapshot);
    holdings_[sequence.id] = {.sequence = &sequence,
                              .current = snapshot,
                              .num_tokens = hit.num_blocks * block_size_,
                              .own = pool.allocate(),
                              .num_shared = hit.num_shared};
  }

  int max_drafts() const override { return pool.num_free(); }

  void publish(const Sequence& sequence, int num_blocks) override {
    int& num_published = holdings_.at(sequence.id).num_published;
    num_published = std::max(num_published, num_blocks);
  }

  GroupBlocks launch(const Sequence& sequence, Range positions) override {
    Holding& held = holdings_.at(sequence.id);
    held.first_saved = positions.begin;
    held.saves.assign(positions.size(), BlockTables::kNone);
    const auto save_after = [&](int num_tokens) -> int& {
      return held.saves[num_tokens - 1 - positions.begin];
    };
    const int real_end = std::min(positions.end, sequence.num_tokens());
    for (int end = real_end + 1; end <= positions.end; ++end) save_after(end) = pool.allocate();

    // From the last, which is worth most if blocks run out.
    const int last = real_end / block_size_;
    for (int count = last; count * block_size_ > positions.begin && pool.num_free() > 0; --count) {
      if (wants_snapshot(held, count, last)) save_after(count * block_size_) = pool.allocate();
    }
    if (save_after(real_end) == BlockTables::kNone) pool.retain(save_after(real_end) = held.own);
    return {{held.current.value_or(BlockTables::kNone)}, held.saves};
  }

  void commit(const Sequence& sequence, int num_computed) override {
    Holding& held = holdings_.at(sequence.id);
    if (held.current) pool.release(*std::exchange(held.current, std::nullopt));
    held.num_tokens = num_computed;
    for (int end = held.first_saved; const int block : std::exchange(held.saves, {})) {
      ++end;
      if (block == BlockTables::kNone) continue;
      if (block != held.own && end % block_size_ == 0 && end <= num_computed) {
        keep_snapshot(held, block, end / block_size_);
      }
      if (end == num_computed) {
        held.current = block;
      } else {
        pool.release(block);
      }
    }
  }

  void release(const Sequence& sequence) override {
    commit(sequence, 0);  // which keeps no state
    pool.release(holdings_.extract(sequence.id).mapped().own);
  }

 private:
  struct Holding {
    const Sequence* sequence = nullptr;
    std::optional<int> current;  // after `num_tokens`, if there are any; others may share it
    int num_tokens = 0;
    int own = 0;  // where a step can always save
    int num_shared = 0;
    int num_published = 0;   // blocks that the paged groups offer
    std::vector<int> saves;  // of the step that runs, from the position `first_saved`
    int first_saved = 0;
    Digest output_snapshot{};
  };

  std::optional<int> snapshot_after(const Sequence& sequence, int num_blocks) const {
    if (num_blocks == 0 || num_blocks > std::ssize(sequence.digests())) return std::nullopt;
    return pool.find(sequence.digests()[num_blocks - 1]);
  }

  bool wants_snapshot(const Holding& held, int num_blocks, int last_in_step) const {
    if (!held.sequence->has_digests() || snapshot_after(*held.sequence, num_blocks)) return false;
    const int last_boundary = last_prompt_boundary(*held.sequence);
    return num_blocks > last_boundary ? num_blocks == last_in_step
                                      : is_likely_branch(num_blocks, last_boundary, held.num_shared);
  }

  // Of the output only the latest is kept: a next turn has all of it, or drops it from its start.
  void keep_snapshot(Holding& held, int block, int num_blocks) {
    if (num_blocks > std::ssize(held.sequence->digests())) return;
    const Digest& digest = held.sequence->digests()[num_blocks - 1];
    if (!pool.publish(block, digest) || num_blocks <= last_prompt_boundary(*held.sequence)) return;
    if (const auto earlier = pool.find(std::exchange(held.output_snapshot, digest))) pool.unpublish(*earlier);
  }

  std::unordered_map<RequestId, Holding> holdings_;
};

}  // namespace

std::unique_ptr<GroupManager> make_recurrent_manager(const CacheGroup& group, int block_size) {
  return std::make_unique<RecurrentManager>(group.num_blocks, block_size);
}

}  // namespace moraine
