#pragma once

#include <cstdint>
#include <vector>

#include "device/arena.h"
#include "graph/step.h"

// What a program takes of an NPU's memory. It needs no toolkit, so that any build can plan for one.
namespace moraine::ascend {

// Kernels may touch 32 bytes past the end of a tensor, and are fastest on one that is aligned to 512.
constexpr int64_t padded_bytes(int64_t bytes) { return round_up<int64_t>(bytes + 32, 512); }

// Where a graph's values lie. Floats have 16 bits, whatever type the graph gives them, and a product
// quantises its own inputs. So the result of a Cast or a Quantize is its input.
class ValueLayout {
 public:
  ValueLayout(const Graph& graph, const Capacity& capacity);

  static bool is_alias(const Op& op);

  // With room for the padding that makes a step divide among the tensor ranks.
  static int most_rows(const Capacity& capacity, Rows rows);

  // Whether it has room for fp32: a router's logits, as a rounding there changes the experts.
  bool is_wide(Value value) const { return is_wide_[static_cast<int>(value)]; }

  int64_t offset(Value value) const { return offsets_[static_cast<int>(value)]; }
  int64_t bytes() const { return bytes_; }

 private:
  std::vector<bool> is_wide_;
  std::vector<int64_t> offsets_;
  int64_t bytes_ = 0;
};

// Whether its tokens travel to the experts of other ranks.
bool dispatches(const Graph& graph);

// An estimate of one op's temporaries. Operators do not say what workspace they want until they are called.
int64_t scratch_bytes(const Graph& graph, const Capacity& capacity);

// As Device::working_bytes().
int64_t working_bytes(const Graph& graph, const Capacity& capacity);

}  // namespace moraine::ascend
