#include "engine/cache/cache_manager.h"

#include <algorithm>

#include "base/error.h"

namespace moraine {

CacheManager::CacheManager(const Capacity& capacity, BlockStore* store)
    : block_size_(capacity.block_size), sizes_(capacity.cache_groups), store_(store) {
  for (const CacheGroup& group : capacity.cache_groups) {
    groups_.push_back(
        (group.retention.is_paged() ? make_paged_manager : make_recurrent_manager)(group, block_size_));
  }
}

int CacheManager::longest_hit(int group, std::span<const Digest> digests, Reach reach) const {
  const GroupManager& manager = *groups_[group];
  const bool asks_store = reach == Reach::store_too && store_ != nullptr;
  auto length = static_cast<int>(digests.size());
  const auto is_missing = [&](int index) {
    return manager.has_block(index) && !manager.pool.find(digests[index]) &&
           !(asks_store && store_->has({group, digests[index]}));
  };
  if (manager.first_needed_block(length * block_size_) == 0) {
    int index = 0;
    while (index < length && !is_missing(index)) ++index;
    return index;
  }
  for (int index = length - 1; index >= manager.first_needed_block(length * block_size_); --index) {
    if (is_missing(index)) length = index;
  }
  return length;
}

// A group that can resume from one place may lack an earlier one, so they are asked until all agree.
PrefixHit CacheManager::find_prefix(const Sequence& sequence, Reach reach) const {
  const std::span digests = sequence.digests();
  const size_t most = std::min<size_t>(digests.size(), sequence.first_output_position() / block_size_);
  const int num_shared = longest_hit(0, digests.first(most), reach);
  int length = num_shared;
  for (int before = -1; groups_.size() > 1 && std::exchange(before, length) != length;) {
    for (int group = 0; group < std::ssize(groups_); ++group) {
      length = longest_hit(group, digests.first(length), reach);
    }
  }
  return {length, num_shared};
}

bool CacheManager::can_admit(const Sequence& sequence, PrefixHit hit) const {
  return std::ranges::all_of(groups_, [&](const auto& group) { return group->can_admit(sequence, hit); });
}

CacheManager::Lookup CacheManager::look_up(const Sequence& sequence) const {
  const PrefixHit hit = find_prefix(sequence);
  const PrefixHit stored = store_ != nullptr ? find_prefix(sequence, Reach::store_too) : hit;
  return {can_admit(sequence, hit), stored.num_blocks * block_size_};
}

std::optional<CacheManager::Admission> CacheManager::admit(const Sequence& sequence,
                                                           RestoreState& restore_state, bool may_restore) {
  restore_state.is_under_way = false;
  PrefixHit hit = find_prefix(sequence);
  if (!can_admit(sequence, hit)) return std::nullopt;
  if (store_ != nullptr) {
    PrefixHit stored = find_prefix(sequence, Reach::store_too);
    if (stored.num_blocks > hit.num_blocks) {
      restore_state.is_under_way = !may_restore;
      if (may_restore) restore_state.num_in_memory = std::min(restore_state.num_in_memory, hit.num_blocks);
      while (!restore_state.is_under_way && !restore(sequence, stored.num_blocks, restore_state)) {
        stored = find_prefix(sequence, Reach::store_too);
      }
      if (restore_state.is_under_way) return std::nullopt;
      hit = find_prefix(sequence);
    }
    hit.num_shared = stored.num_shared;
    if (!can_admit(sequence, hit)) return std::nullopt;
    save_states_[sequence.id] = {std::chrono::system_clock::now(), hit.num_shared, hit.num_blocks};
    keep(sequence, hit.num_blocks, /*is_resume_point=*/true);
  }
  for (const auto& group : groups_) group->admit(sequence, hit);
  const int num_restored = std::max(hit.num_blocks - std::exchange(restore_state, {}).num_in_memory, 0);
  return Admission{hit.num_blocks * block_size_, num_restored * block_size_};
}

// Brings into memory what resuming after `num_blocks` needs, as far as there is room, or until the store
// pauses. False if the store has lost some of it.
bool CacheManager::restore(const Sequence& sequence, int num_blocks, RestoreState& restore_state) {
  // What is there already is held, or it might be evicted for the rest.
  std::vector<BlockName> missing;
  std::vector<BlockName> held;
  for (const BlockName& name : blocks_to_resume(sequence, num_blocks)) {
    const std::optional<int> block = find_block(name);
    if (block) groups_[name.group]->pool.retain(*block);
    (block ? held : missing).push_back(name);
  }
  // If the steps in between evict what has come, pausing might never end.
  const auto num_missing = static_cast<int>(missing.size());
  const bool may_pause = num_missing <= restore_state.num_missing;
  std::vector<int> blocks;
  for (const BlockName& name : missing) {
    BlockPool& pool = groups_[name.group]->pool;
    if (pool.num_free() == 0) break;
    blocks.push_back(pool.allocate());
  }
  missing.resize(blocks.size());

  const std::vector<bool> is_restored = store_->restore(missing, blocks, may_pause);
  for (size_t i = 0; i < missing.size(); ++i) {
    BlockPool& pool = groups_[missing[i].group]->pool;
    if (i < is_restored.size() && is_restored[i]) pool.publish(blocks[i], missing[i].digest);
    pool.release(blocks[i]);
  }
  for (const BlockName& name : held) groups_[name.group]->pool.release(*find_block(name));
  restore_state.is_under_way = is_restored.size() < missing.size();
  restore_state.num_missing = num_missing - static_cast<int>(is_restored.size());
  return std::ranges::count(is_restored, false) == 0;
}

// Groups that need all their blocks get each one kept. Windows and states are kept only at places from which
// a later prompt is likely to resume.
void CacheManager::keep(const Sequence& sequence, int num_blocks, bool is_resume_point) {
  SaveState& state = save_states_.at(sequence.id);
  for (int group = 0; const auto& manager : groups_) {
    const bool needs_all = manager->first_needed_block(INT_MAX) == 0;
    const int first = needs_all ? state.num_kept : manager->first_needed_block(num_blocks * block_size_);
    for (int index = first; index < num_blocks && (needs_all || is_resume_point); ++index) {
      // Later blocks count as older, so that a prefix loses its end before its start.
      const BlockStore::Time used_at = state.admitted_at - std::chrono::nanoseconds(index);
      if (manager->has_block(index)) store_->keep({group, sequence.digests()[index]}, used_at);
    }
    ++group;
  }
  state.num_kept = num_blocks;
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

// Only a prompt's blocks go to the store here. The output's follow in release(), so as not to slow decoding.
void CacheManager::commit(const Sequence& sequence, int num_computed) {
  publish(sequence, num_computed);
  for (const auto& group : groups_) group->commit(sequence, num_computed);
  if (store_ == nullptr) return;
  SaveState& state = save_states_.at(sequence.id);
  state.num_computed = std::min<int>(num_computed / block_size_, sequence.digests().size());
  const int last_boundary = groups_[0]->last_prompt_boundary(sequence);
  for (int count = state.num_kept + 1; count <= std::min(state.num_computed, last_boundary); ++count) {
    keep(sequence, count, is_likely_branch(count, last_boundary, state.num_shared));
  }
}

void CacheManager::release(const Sequence& sequence) {
  if (store_ != nullptr) {
    keep(sequence, save_states_.at(sequence.id).num_computed, /*is_resume_point=*/true);
    save_states_.erase(sequence.id);
  }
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

std::vector<BlockName> CacheManager::blocks_to_resume(const Sequence& sequence, int num_blocks) const {
  std::vector<BlockName> names;
  for (int group = 0; const auto& manager : groups_) {
    for (int index = num_blocks - 1; index >= manager->first_needed_block(num_blocks * block_size_);
         --index) {
      if (manager->has_block(index)) names.push_back({group, sequence.digests()[index]});
    }
    ++group;
  }
  return names;
}

bool CacheManager::touch(const BlockName& name) {
  const std::optional<int> block = find_block(name);
  if (!block) return false;
  groups_[name.group]->pool.retain(*block);
  groups_[name.group]->pool.release(*block);
  return true;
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
