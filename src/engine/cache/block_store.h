#pragma once

#include <chrono>
#include <span>
#include <vector>

#include "base/sha256.h"

namespace moraine {

// What a block of the prefix cache is known by, in any replica.
struct BlockName {
  int group = 0;
  Digest digest{};
};

// Where blocks outlast their eviction, as one replica's cache sees it.
class BlockStore {
 public:
  using Time = std::chrono::system_clock::time_point;

  virtual ~BlockStore() = default;

  virtual bool has(const BlockName& name) const = 0;

  // Fills the replica's blocks, while no step runs. Returns which it could; it no longer has the others.
  // If it may pause, it may answer for the first few only, so that a step gets its turn.
  virtual std::vector<bool> restore(std::span<const BlockName> names, std::span<const int> blocks,
                                    bool may_pause) = 0;

  // Asks it to take the block from the replica soon, unless it has it. The earliest `used_at` leave first.
  virtual void keep(const BlockName& name, Time used_at) = 0;
};

}  // namespace moraine
