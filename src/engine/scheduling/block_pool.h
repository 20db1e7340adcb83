#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/token.h"
#include "engine/scheduling/slot_pool.h"

namespace moraine {

// Names all the tokens of a sequence up to the end of some block. Never reused.
using PrefixId = uint64_t;
inline constexpr PrefixId kEmptyPrefix = 0;

// The prefix before a block, and all else that its contents depend on. Those are the tokens themselves, not a
// hash of them, so a hit is never wrong.
using BlockKey = std::pair<PrefixId, std::vector<Token>>;

// Hands out cache blocks, and keeps full ones for later sequences that start with the same tokens.
class BlockPool : public SlotPool<BlockKey> {
 public:
  using SlotPool::SlotPool;

  // Of a published block: the prefix that it ends.
  PrefixId prefix_of(int block) const { return prefixes_[block]; }

  // Offers a full block for reuse, unless another holds the same. Returns the prefix that it ends.
  PrefixId offer(int block, BlockKey key) {
    const int holder = publish(block, std::move(key));
    if (holder >= std::ssize(prefixes_)) prefixes_.resize(holder + 1);
    if (holder == block) prefixes_[block] = ++last_prefix_;
    return prefixes_[holder];
  }

 private:
  PrefixId last_prefix_ = kEmptyPrefix;
  std::vector<PrefixId> prefixes_;
};

}  // namespace moraine
