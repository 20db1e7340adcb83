#include "graph/ops/products.h"

#include "graph/builder.h"
#include "graph/evaluation.h"
#include "graph/ops/operands.h"

namespace moraine::op {

ValueTypes RoundRows::infer(const Operands& in) const {
  return {{.kind = ValueType::Kind::codes, .width = in.floats(0).width}};
}

Row RoundRows::evaluate(Evaluation& at) const { return scalar::rounded(at.input(0), rounding); }

ValueTypes Quantize::infer(const Operands& in) const {
  ValueType type = in.any(0);
  type.kind = ValueType::Kind::quantized;
  if (in.size() == 2) type.copies = in.of_kind(1, ValueType::Kind::routes).copies;
  return {type};
}

Row Quantize::evaluate(Evaluation& at) const {
  if (at.input_type(0).kind == ValueType::Kind::codes) return at.source();
  return scalar::quantized(at.source(), at.matrix(readers[at.num_inputs() == 2 ? at.expert() : 0]));
}

ValueTypes Linear::infer(const Operands& in) const {
  const Matrix& weights = in.graph.matrices.at(matrix);
  const ValueType type = in.floats(0);
  in.expect("the input width of " + weights.name, type.width, weights.inputs);
  in.expect("the number of rows a token", type.copies, 1);
  return {{.width = weights.outputs, .rows = type.rows}};
}

Row Linear::evaluate(Evaluation& at) const { return scalar::product(at.input(0), at.matrix(matrix)); }

ValueTypes HeadLinear::infer(const Operands& in) const {
  const int outputs = in.graph.matrices.at(matrices.at(0)).outputs;
  const auto num_heads = static_cast<int>(matrices.size());
  const int width = in.floats(0).width;
  in.expect_multiple("the width", width, num_heads);
  for (const MatrixId id : matrices) {
    const Matrix& head = in.graph.matrices.at(id);
    in.expect_at_most("the input width of " + head.name, head.inputs, width / num_heads);
    in.expect("the output width of " + head.name, head.outputs, outputs);
    if (head.format.input.order || head.input_multipliers) {
      in.reject(head.name + " reorders or scales its inputs");
    }
  }
  return {{.width = num_heads * outputs}};
}

Row HeadLinear::evaluate(Evaluation& at) const {
  const std::vector<Row> heads = scalar::split(at.input(0), at.input(0).size() / matrices.size());
  Row y;
  for (size_t head = 0; head < heads.size(); ++head) {
    const Matrix& matrix = at.matrix(matrices[head]);
    const Row x(heads[head].begin(), heads[head].begin() + matrix.inputs);
    y = scalar::joined(std::move(y), scalar::product(scalar::quantized(x, matrix), matrix));
  }
  return y;
}

ValueTypes RowParallelLinear::infer(const Operands& in) const {
  const Matrix& whole = in.graph.matrices.at(matrix);
  in.expect("the width of the own columns", in.floats(0).width, split.inputs.at(split.rank).size());
  in.expect("the input width of " + whole.name, split.inputs.back().end, whole.inputs);
  in.expect("the output width of " + whole.name, split.outputs.back().end, whole.outputs);
  return {{.width = whole.outputs, .rows = in.floats(0).rows}};
}

Value RowParallelLinear::expand(GraphBuilder& graph, std::span<const Value> inputs) const {
  return split.whole_outputs(graph, graph.apply(Linear{matrix}, split.own_inputs(graph, inputs[0])));
}

}  // namespace moraine::op
