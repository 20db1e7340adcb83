#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace moraine {

// Shares memory among the values that are not alive at once. A result has a slot to itself.
struct ArenaLayout {
  // What a value, or a slot, takes for each of a step's `rows`.
  struct Size {
    Rows rows = Rows::tokens;
    int64_t bytes_each = 0;
  };

  // What a device runs as one. All the values that it reads and writes are alive together.
  struct Stage {
    std::vector<Value> inputs;
    std::vector<Value> outputs;
  };

  // `sizes` are by value.
  ArenaLayout(std::span<const Stage> stages, std::span<const Size> sizes, std::span<const Result> results);

  int slot_of(Value value) const { return slot_of_value[static_cast<int>(value)]; }

  std::vector<Size> slots;
  std::vector<int> slot_of_value;  // -1 for one that no stage makes
};

}  // namespace moraine
