#include "engine/block_pool.h"

namespace moraine {

int BlockPool::allocate() {
  int block = static_cast<int>(blocks_.size());
  if (!empty_.empty()) {
    block = empty_.back();
    empty_.pop_back();
  } else if (block < num_blocks_) {
    blocks_.emplace_back();
  } else {
    block = evictable_.front();
    evictable_.pop_front();
    index_.erase(*blocks_[block].entry);
  }
  blocks_[block] = {.num_users = 1};
  ++num_used_;
  return block;
}

void BlockPool::retain(int block) {
  if (blocks_[block].num_users++ > 0) return;
  evictable_.erase(blocks_[block].place_in_evictable);
  ++num_used_;
}

void BlockPool::release(int block) {
  if (--blocks_[block].num_users > 0) return;
  if (blocks_[block].entry) {
    blocks_[block].place_in_evictable = evictable_.insert(evictable_.end(), block);
  } else {
    empty_.push_back(block);
  }
  --num_used_;
}

std::optional<BlockPool::Cached> BlockPool::find(PrefixId before, std::span<const Token> tokens) const {
  const auto entry = index_.find({before, {tokens.begin(), tokens.end()}});
  return entry == index_.end() ? std::nullopt : std::optional(entry->second);
}

PrefixId BlockPool::publish(int block, PrefixId before, std::span<const Token> tokens) {
  const auto [entry, is_new] =
      index_.insert({{before, {tokens.begin(), tokens.end()}}, {block, ++last_prefix_}});
  if (is_new) blocks_[block].entry = entry;
  return entry->second.prefix;
}

}  // namespace moraine
