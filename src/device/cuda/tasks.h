#pragma once

#include <optional>
#include <vector>

#include "device/cuda/kernels.h"
#include "graph/graph.h"

// A graph as the GPU runs it. Every product reads an operand, which the row op before it makes on the way if
// it can, so that norms and activations are fused with narrowing and quantising.
namespace moraine::cuda {

// Rows of floats are dense.
struct ValueLayout {
  ValueType type;
  int64_t row_bytes = 0;
  Type operand_type = Type::f32;
};

// How to make an operand.
struct OperandRecipe {
  Value source{};
  Type type = Type::f32;
  int width = 0;
  int num_heads = 1;                // each of which becomes a row
  std::vector<Rounding> roundings;  // one, or one for each expert
  std::optional<Value> routes;      // which choose among those
  const Vector* multipliers = nullptr;
  std::vector<InputOrder> orders;  // one for each rounding, or none

  bool operator==(const OperandRecipe&) const = default;
};

struct Task {
  const Node* node = nullptr;  // null if it only makes an operand
  std::vector<Value> inputs;
  std::vector<Value> outputs;  // the node's, then scratch, then the operand
  std::optional<OperandRecipe> operand;
  Product::Method method = Product::Method::plain;
};

struct Tasks {
  std::vector<Task> list;
  std::vector<ValueLayout> values;  // the graph's, and more

  const ValueLayout& layout(Value value) const { return values[static_cast<int>(value)]; }
};

// They point into the graph. Unless `exact`, activations are narrowed to 16 bits on their way into tensor
// cores.
Tasks make_tasks(const Graph& graph, bool exact);

}  // namespace moraine::cuda
