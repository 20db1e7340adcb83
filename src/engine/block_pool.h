#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"

namespace moraine {

// Names all the tokens of a sequence up to the end of some block. Never reused.
using PrefixId = uint64_t;
inline constexpr PrefixId kEmptyPrefix = 0;

// Hands out cache blocks, and keeps full ones for later sequences that start with the same tokens. They are
// found by the tokens themselves, not a hash of them, so a hit is never wrong.
class BlockPool {
 public:
  struct Cached {
    int block;
    PrefixId prefix;
  };

  explicit BlockPool(int num_blocks) : num_blocks_(num_blocks) {}

  int num_used() const { return num_used_; }
  int num_free() const { return num_blocks_ - num_used_; }
  bool is_used(int block) const { return blocks_[block].num_users > 0; }

  // Needs num_free() > 0. Memory that was touched before goes first; what is cached goes last, oldest first.
  int allocate();

  void retain(int block);
  void release(int block);

  std::optional<Cached> find(PrefixId before, std::span<const Token> tokens) const;

  // Offers a full block for reuse, unless another holds the same. Returns the prefix that it ends.
  PrefixId publish(int block, PrefixId before, std::span<const Token> tokens);

 private:
  using Index = std::map<std::pair<PrefixId, std::vector<Token>>, Cached>;

  struct Block {
    int num_users = 0;
    std::optional<Index::iterator> entry;
    std::list<int>::iterator place_in_evictable;  // while cached and unused
  };

  int num_blocks_;
  int num_used_ = 0;
  PrefixId last_prefix_ = kEmptyPrefix;
  std::vector<Block> blocks_;  // grows with use
  std::vector<int> empty_;
  std::list<int> evictable_;
  Index index_;
};

}  // namespace moraine
