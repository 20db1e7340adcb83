#include "graph/ops/lora.h"

#include <algorithm>

#include "graph/evaluation.h"
#include "graph/ops/operands.h"

namespace moraine::op {
namespace {

Row shrunk(const Row& x, const LoraTerm& term, bool looks_up) {
  if (!looks_up) {
    const auto first = x.begin() + term.first_input;
    return scalar::product({first, first + term.a.inputs}, term.a);
  }
  const int row = static_cast<int>(x[0]) - term.first_input;
  return Range{0, term.a.outputs}.contains(row) ? scalar::looked_up(term.a, row) : Row(term.a.inputs);
}

}  // namespace

ValueTypes LoraId::infer(const Operands& in) const {
  in.expect("the width of the ids", in.graph.inputs.at(input).width, 1);
  return {{.width = 1}};
}

Row LoraId::evaluate(Evaluation& at) const { return at.bound_row(input, at.row()).value_or(Row(1)); }

ValueTypes Lora::infer(const Operands& in) const {
  const ValueType x = in.floats(0);
  const ValueType routes = in.size() == 3 ? in.of_kind(1, ValueType::Kind::routes) : ValueType{.width = 1};
  in.expect("the number of experts", std::ssize(terms), routes.width);
  in.expect("the width of an id", in.floats(in.size() - 1).width, 1);
  for (const std::vector<LoraTerm>& of_expert : terms) {
    for (const LoraTerm& term : of_expert) {
      in.expect("the rank of " + term.b.name, term.b.inputs, looks_up ? term.a.inputs : term.a.outputs);
      in.expect_at_most("the last output of " + term.b.name, term.outputs().end, outputs);
      if (looks_up) continue;
      in.expect_at_most("the last input of " + term.a.name, term.first_input + term.a.inputs, x.width);
    }
  }
  return {{.width = outputs, .copies = routes.copies, .rows = x.rows}};
}

Row Lora::evaluate(Evaluation& at) const {
  const bool is_routed = at.num_inputs() == 3;
  const int token = is_routed ? at.row() / at.input_type(1).copies : at.row();
  const auto lora_id = static_cast<int>(at.input(at.num_inputs() - 1, token)[0]);
  Row y(outputs);
  for (const LoraTerm& term : terms[is_routed ? at.expert() : 0]) {
    if (term.lora_id != lora_id) continue;
    std::ranges::copy(scalar::product(shrunk(at.source(), term, looks_up), term.b),
                      y.begin() + term.first_output);
  }
  return y;
}

}  // namespace moraine::op
