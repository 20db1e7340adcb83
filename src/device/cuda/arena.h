#pragma once

#include <vector>

#include "comm/traffic.h"
#include "device/cuda/lowering.h"
#include "device/cuda/memory.h"
#include "platform/dispatch_method.h"

namespace moraine::cuda {

// What a plan's launches are sized for. A step may have fewer of each.
struct Extent {
  int num_tokens = 0;
  int num_outputs = 0;
  int num_sequences = 0;
  DispatchMethod dispatch_method = DispatchMethod::allgather;

  // Dispatches set these as they are launched.
  int num_received = 0;  // places for tokens, of which many stay empty
  Traffic traffic;

  int count(Rows rows) const {
    if (rows == Rows::received) return num_received;
    return rows == Rows::tokens ? num_tokens : num_outputs;
  }
  int num_rows(const ValueType& type) const { return count(type.rows) * type.copies; }
};

// Shares slots among the values that are not alive at once. A value has one place in all plans. Results have
// slots to themselves, so that a step may read those of the step before.
struct ArenaLayout {
  ArenaLayout(const Lowered& lowered, const Extent& most);

  std::vector<int64_t> slot_bytes;
  std::vector<int> slot_of_value;  // or -1
};

class Arena {
 public:
  explicit Arena(ArenaLayout layout);

  std::byte* operator[](Value value) const { return slots_[slot_of_value_[static_cast<int>(value)]].data(); }

 private:
  std::vector<int> slot_of_value_;
  std::vector<Memory> slots_;
};

}  // namespace moraine::cuda
