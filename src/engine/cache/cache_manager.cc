#include "engine/cache/cache_manager.h"

#include <algorithm>

#include "base/error.h"

namespace moraine {

CacheManager::CacheManager(const Capacity& capacity)
    : block_size_(capacity.block_size), sizes_(capacity.cache_groups) {
  for (const CacheGroup& group : capacity.cache_groups) {
    groups_.push_back(
        (group.retention.is_paged() ? make_paged_manager : make_recurrent_manager)(group, block_size_));
  }
}

int CacheManager::longest_hit(const GroupManager& group, std::span<const Digest> digests) const {
  auto length = static_cast<int>(digests.size());
  const auto is_missing = [&](int index) {
    return group.has_block(index) && !group.pool.find(digests[index]);
  };
  if (group.first_needed_block(length * block_size_) == 0) {
    int index = 0;
    while (index < length && !is_missing(index)) ++index;
    return index;
  }
  for (int index = length - 1; index >= group.first_needed_block(length * block_size_); --index) {
    if (is_missing(index)) length = index;
  }
  return length;
}

// A group that can go on from one place may lack an earlier one, so they are asked until all agree.
PrefixHit CacheManager::find_prefix(const Sequence& sequence) const {
  const std::span digests = sequence.digests();
  const size_t most = std::min<size_t>(digests.size(), sequence.first_output_position() / block_size_);
  const int num_shared = longest_hit(*groups_[0], digests.first(most));
  int length = num_shared;
  for (int before = -1; groups_.size() > 1 && std::exchange(before, length) != length;) {
    for (const auto& group : groups_) length = longest_hit(*group, digests.first(length));
  }
  return {length, num_shared};
}

std::optional<int> CacheManager::admit(const Sequence& sequence) {
  const PrefixHit hit = find_prefix(sequence);
  if (!std::ranges::all_of(groups_, [&](const auto& group) { return group->can_admit(sequence, hit); })) {
    return std::nullopt;
  }
  for (const auto& group : groups_) group->admit(sequence, hit);
  return hit.num_blocks * block_size_;
}

void CacheManager::trim(const Sequence& sequence, Range positions) {
  for (const auto& group : groups_) group->trim(sequence, positions);
}

int CacheManager::reserve(const Sequence& sequence, int num_positions) {
  int room = INT_MAX;
  for (const auto& group : groups_) {
    room = std::min(room, group->reserve(sequence, std::min(room, num_positions)));
  }
  return room;
}

int CacheManager::max_drafts() const {
  int most = INT_MAX;
  for (const auto& group : groups_) most = std::min(most, group->max_drafts());
  return most;
}

void CacheManager::publish(const Sequence& sequence, int num_positions) {
  const int num_blocks = std::min(num_positions / block_size_, static_cast<int>(sequence.digests().size()));
  for (const auto& group : groups_) group->publish(sequence, num_blocks);
}

std::vector<GroupBlocks> CacheManager::launch(const Sequence& sequence, Range positions) {
  std::vector<GroupBlocks> blocks;
  blocks.reserve(groups_.size());
  for (const auto& group : groups_) blocks.push_back(group->launch(sequence, positions));
  return blocks;
}

void CacheManager::settle(const Sequence& sequence, int num_computed) {
  publish(sequence, num_computed);
  for (const auto& group : groups_) group->settle(sequence, num_computed);
}

void CacheManager::release(const Sequence& sequence) {
  for (const auto& group : groups_) group->release(sequence);
}

int CacheManager::occupancy() const {
  int64_t most = 0;
  for (int group = 0; group < std::ssize(groups_) && sizes_[group].retention.is_paged(); ++group) {
    most = std::max(most, ceil_div<int64_t>(int64_t{num_used_blocks(group)} * sizes_[0].num_blocks,
                                            sizes_[group].num_blocks));
  }
  return static_cast<int>(most);
}

void CacheManager::export_prefix(const Sequence& sequence,
                                 const std::function<void(int, const Digest&, int)>& read) const {
  const int length = find_prefix(sequence).num_blocks;
  for (int number = 0; const auto& group : groups_) {
    for (int index = length - 1; index >= group->first_needed_block(length * block_size_); --index) {
      if (group->has_block(index)) {
        read(number, sequence.digests()[index], *group->pool.find(sequence.digests()[index]));
      }
    }
    ++number;
  }
}

void CacheManager::import_block(int group, const Digest& digest, const std::function<void(int)>& write) {
  if (group < 0 || group >= std::ssize(groups_)) throw Error("the cache has no group {}", group);
  BlockPool& pool = groups_[group]->pool;
  if (pool.find(digest) || pool.num_free() == 0) return;
  const int block = pool.allocate();
  try {
    write(block);
  } catch (...) {
    pool.release(block);
    throw;
  }
  pool.publish(block, digest);
  pool.release(block);
}

}  // namespace moraine
