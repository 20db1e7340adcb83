#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/strided.h"
#include "device/arena.h"
#include "device/cpu/weight_store.h"
#include "graph/step.h"
#include "moe/dispatcher.h"

namespace moraine::cpu {

// A value's place in the arena. Row token * copies + copy starts on a line and is padded to whole panels.
struct Buffer {
  std::byte* data = nullptr;
  int64_t row_bytes = 0;
  ValueType type;

  template <typename T = float>
  T* row(int index) const {
    return reinterpret_cast<T*>(data + index * row_bytes);
  }
  int64_t float_stride() const { return row_bytes / static_cast<int64_t>(sizeof(float)); }
  Strided<float> floats() const { return {row(0), float_stride()}; }
};

// A row of codes: the scale, then the values.
struct CodeRow {
  std::byte* data;

  static int bytes(int width) { return 4 + round_up(width, 4); }
  float& scale() const { return *reinterpret_cast<float*>(data); }
  int8_t* values() const { return reinterpret_cast<int8_t*>(data + 4); }
};

// The copies that go to expert e are copies()[starts()[e]] up to starts()[e + 1].
struct SortedRoutes {
  Buffer buffer;

  int num_experts() const { return buffer.type.width; }
  int* starts() const { return buffer.row<int>(0); }
  int* copies() const { return starts() + num_experts() + 1; }
};

// Where a graph's values lie in its arena.
class Activations {
 public:
  // `stages` are runs of nodes. A stage's rows are at different ops at one time, so its values all overlap.
  Activations(const Graph& graph, std::span<const Range> stages, const WeightStore& weights);

  int64_t bytes(const Capacity& capacity) const;

  // One for each value, packed tightly for a step of this size.
  std::vector<Buffer> place(std::byte* arena, const Capacity& capacity) const;

 private:
  std::vector<Buffer> unplaced_;
  ArenaLayout layout_;
};

}  // namespace moraine::cpu
