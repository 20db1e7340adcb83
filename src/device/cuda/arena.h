#pragma once

#include <vector>

#include "comm/traffic.h"
#include "device/arena.h"
#include "device/cuda/memory.h"
#include "device/cuda/tasks.h"
#include "platform/dispatch_method.h"

namespace moraine::cuda {

// What a plan's launches are sized for. A step may have fewer of each.
struct Extent {
  int num_tokens = 0;
  int num_outputs = 0;
  int num_sequences = 0;
  DispatchMethod dispatch_method = DispatchMethod::allgather;
  bool is_eager = false;  // so that a stage may wait, and go by what it finds

  // Dispatches set these as they are launched.
  int num_received = 0;  // places for tokens, of which many stay empty
  Traffic traffic;

  int count(Rows rows) const {
    if (rows == Rows::received) return num_received;
    return rows == Rows::tokens ? num_tokens : num_outputs;
  }
  int num_rows(const ValueType& type) const { return count(type.rows) * type.copies; }
};

// A value has one place in all plans, so a step may read the results of the step before.
class Arena {
 public:
  Arena(const Graph& graph, const Tasks& tasks, const Extent& most);

  static int64_t bytes_for(const Graph& graph, const Tasks& tasks, const Extent& most);

  std::byte* operator[](Value value) const { return slots_[layout_.slot_of(value)].data(); }

 private:
  ArenaLayout layout_;
  std::vector<Memory> slots_;
};

}  // namespace moraine::cuda
