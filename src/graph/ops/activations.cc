#include "graph/ops/activations.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/builder.h"
#include "graph/evaluation.h"
#include "graph/ops/operands.h"

namespace moraine::op {
namespace {

double gelu_of(double x, bool by_tanh) {
  const double twice_share_less_one =
      by_tanh ? std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))
              : std::erf(x / std::numbers::sqrt2);
  return x * (1 + twice_share_less_one) / 2;
}

}  // namespace

ValueTypes SiluMul::infer(const Operands& in) const {
  ValueType type = in.floats(0);
  in.expect_multiple("the width", type.width, 2);
  type.width /= 2;
  return {type};
}

Row SiluMul::evaluate(Evaluation& at) const {
  const Row& x = at.input(0);
  Row y(x.size() / 2);
  for (size_t i = 0; i < y.size(); ++i) y[i] = x[i] * scalar::sigmoid(x[i]) * x[y.size() + i];
  return y;
}

ValueTypes SigmoidMul::infer(const Operands& in) const {
  if (in.floats(1).width != 1) in.expect("the number of gates", in.floats(1).width, in.floats(0).width);
  return {in.floats(0)};
}

Row SigmoidMul::evaluate(Evaluation& at) const {
  Row x = at.input(0);
  const Row& gates = at.input(1);
  for (size_t i = 0; i < x.size(); ++i) x[i] *= scalar::sigmoid(gates[i % gates.size()]);
  return x;
}

ValueTypes Gelu::infer(const Operands& in) const { return {in.floats(0)}; }

Row Gelu::evaluate(Evaluation& at) const {
  Row x = at.input(0);
  for (float& value : x) value = gelu_of(value, by_tanh);
  return x;
}

Value GatedActivation::apply_to(GraphBuilder& graph, Value gate_up) const {
  return *this == GatedActivation() ? graph.apply(SiluMul{}, gate_up) : graph.apply(*this, gate_up);
}

ValueTypes GatedActivation::infer(const Operands& in) const { return SiluMul().infer(in); }

Row GatedActivation::evaluate(Evaluation& at) const {
  const Row& x = at.input(0);
  Row y(x.size() / 2);
  for (size_t i = 0; i < y.size(); ++i) {
    const double gate = std::min(x[i], limit);
    y[i] = (function == Function::swish ? gate * scalar::sigmoid(slope * gate) : gelu_of(gate, true)) *
           (double{std::clamp(x[y.size() + i], -limit, limit)} + up_offset);
  }
  return y;
}

ValueTypes Squash::infer(const Operands& in) const { return {in.floats(0)}; }

Row Squash::evaluate(Evaluation& at) const {
  Row x = at.input(0);
  for (float& value : x) {
    const double scaled = double{slope} * value;
    switch (function) {
      case Function::sigmoid: value = height * scalar::sigmoid(scaled); break;
      case Function::tanh: value = height * std::tanh(scaled); break;
      case Function::relu: value = height * std::max(scaled, 0.0); break;
    }
  }
  return x;
}

}  // namespace moraine::op
