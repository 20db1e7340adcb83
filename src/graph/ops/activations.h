#pragma once

#include <limits>

#include "graph/ops/op.h"

// The functions that stand between products.
namespace moraine::op {

// [gate, up] -> silu(gate) * up
struct SiluMul {
  static constexpr Traits kTraits{"silu_mul"};

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x, gates -> x * sigmoid(gates). There is a gate for each column, or one for all.
struct SigmoidMul {
  static constexpr Traits kTraits{"sigmoid_mul"};

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x -> x times the normal distribution function of x, or times its approximation by tanh
struct Gelu {
  static constexpr Traits kTraits{"gelu"};
  bool by_tanh = false;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// [gate, up] -> f(min(gate, limit)) * (clamp(up, -limit, limit) + up_offset)
struct GatedActivation {
  static constexpr Traits kTraits{"gated_activation"};

  enum class Function {
    swish,  // x * sigmoid(slope * x)
    gelu_tanh,
  };

  Function function = Function::swish;
  float slope = 1;
  float limit = std::numeric_limits<float>::infinity();
  float up_offset = 0;

  bool operator==(const GatedActivation&) const = default;

  // Appends this op, or SiluMul if that is the same: every device has a kernel for that.
  Value apply_to(GraphBuilder& graph, Value gate_up) const;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x -> height * f(slope * x)
struct Squash {
  static constexpr Traits kTraits{"squash"};

  enum class Function { sigmoid, tanh, relu };

  Function function = Function::sigmoid;
  float slope = 1;
  float height = 1;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

}  // namespace moraine::op
