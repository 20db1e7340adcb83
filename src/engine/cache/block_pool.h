#pragma once

#include <boost/container_hash/hash.hpp>
#include <list>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/sha256.h"

namespace moraine {

// Hands out the blocks of one cache group, which sequences may share. One that is published under a digest
// stays to be found when its users have gone, until the room is needed.
class BlockPool {
 public:
  enum class Eviction { in_turn, first };

  explicit BlockPool(int num_blocks) : num_blocks_(num_blocks) {}

  int num_used() const { return num_used_; }
  int num_free() const { return num_blocks_ - num_used_; }
  bool is_used(int block) const { return blocks_[block].num_users > 0; }

  // Needs num_free() > 0. Memory that was touched before goes first; what is published goes last.
  int allocate() {
    if (empty_.empty() && std::ssize(blocks_) < num_blocks_) {
      empty_.push_back(static_cast<int>(blocks_.size()));
      blocks_.emplace_back();
    }
    if (empty_.empty()) unpublish(evictable_.front());
    const int block = empty_.back();
    empty_.pop_back();
    blocks_[block].num_users = 1;
    ++num_used_;
    return block;
  }

  // Of a block that is in use or published.
  void retain(int block) {
    if (blocks_[block].num_users++ > 0) return;
    evictable_.erase(blocks_[block].place_in_evictable);
    ++num_used_;
  }

  void release(int block, Eviction eviction = Eviction::in_turn) {
    if (--blocks_[block].num_users > 0) return;
    if (blocks_[block].digest) {
      blocks_[block].place_in_evictable =
          evictable_.insert(eviction == Eviction::first ? evictable_.begin() : evictable_.end(), block);
    } else {
      empty_.push_back(block);
    }
    --num_used_;
  }

  std::optional<int> find(const Digest& digest) const {
    const auto entry = index_.find(digest);
    return entry == index_.end() ? std::nullopt : std::optional(entry->second);
  }

  // Of a block that is in use. False if another has the digest.
  bool publish(int block, const Digest& digest) {
    const bool is_new = index_.try_emplace(digest, block).second;
    if (is_new) blocks_[block].digest = digest;
    return is_new;
  }

  void unpublish(int block) {
    index_.erase(*std::exchange(blocks_[block].digest, std::nullopt));
    if (is_used(block)) return;
    evictable_.erase(blocks_[block].place_in_evictable);
    empty_.push_back(block);
  }

 private:
  struct Block {
    int num_users = 0;
    std::optional<Digest> digest;
    std::list<int>::iterator place_in_evictable;  // while published and unused
  };

  int num_blocks_;
  int num_used_ = 0;
  std::vector<Block> blocks_;  // grows with use
  std::vector<int> empty_;
  std::list<int> evictable_;
  std::unordered_map<Digest, int, boost::hash<Digest>> index_;
};

}  // namespace moraine
