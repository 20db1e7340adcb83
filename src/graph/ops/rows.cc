#include "graph/ops/rows.h"

#include <algorithm>
#include <cmath>

#include "base/floats.h"
#include "graph/evaluation.h"
#include "graph/ops/operands.h"

namespace moraine::op {

ValueTypes Input::infer(const Operands& in) const { return {{.width = in.graph.inputs.at(input).width}}; }

Row Input::evaluate(Evaluation& at) const { return at.bound_row(input, at.row()).value(); }

ValueTypes Embed::infer(const Operands& in) const { return {{.width = in.graph.matrices.at(table).inputs}}; }

Row Embed::evaluate(Evaluation& at) const {
  const Matrix& rows = at.matrix(table);
  const Token token = at.step().tokens[at.row()] - first_token;
  return token < 0 || token >= rows.outputs ? Row(rows.inputs) : scalar::looked_up(rows, token);
}

ValueTypes TokenId::infer(const Operands& /*in*/) const { return {{.width = 1}}; }

Row TokenId::evaluate(Evaluation& at) const { return {static_cast<float>(at.step().tokens[at.row()])}; }

ValueTypes AddGridEmbedding::infer(const Operands& in) const {
  const Matrix& rows = in.graph.matrices.at(table);
  in.expect("the width of " + rows.name, rows.inputs, in.floats(0).width);
  in.expect_at_most("the size of the square", side * side, rows.outputs);
  in.expect("the width of the positions", in.graph.inputs.at(positions).width, 3);
  return {in.floats(0)};
}

Row AddGridEmbedding::evaluate(Evaluation& at) const {
  const Matrix& rows = at.matrix(table);
  const Row own = at.bound_row(positions, at.row()).value();
  const Row corner = at.bound_row(positions, at.sequence().end - 1).value();
  const auto nearness = [&](int axis, int line) {
    return std::max(1 - std::abs(own[axis] * (side - 1) / std::max<double>(corner[axis], 1) - line), 0.0);
  };
  Row x = at.input(0);
  for (int cell = 0; cell < side * side; ++cell) {
    const double weight = nearness(1, cell / side) * nearness(2, cell % side);
    if (weight == 0) continue;
    const Row embedding = dequantize(rows.read({cell, cell + 1}), rows.format, rows.inputs);
    for (size_t i = 0; i < x.size(); ++i) x[i] += weight * embedding[i];
  }
  return x;
}

ValueTypes MergeInput::infer(const Operands& in) const {
  in.expect_at_most("the last column", first_column + in.floats(0).width, in.graph.inputs.at(input).width);
  return {in.floats(0)};
}

Row MergeInput::evaluate(Evaluation& at) const {
  Row x = at.input(0);
  if (const std::optional<Row> given = at.bound_row(input, at.row())) {
    for (size_t i = 0; i < x.size(); ++i) x[i] = (adds ? x[i] : 0) + (*given)[first_column + i];
  }
  return x;
}

ValueTypes Cast::infer(const Operands& in) const {
  if (element != DType::f32 && element != DType::bf16 && element != DType::f16) {
    in.reject("that is no type of float");
  }
  ValueType type = in.of_kind(0, ValueType::Kind::floats);
  type.element = element;
  return {type};
}

Row Cast::evaluate(Evaluation& at) const {
  Row x = at.input(0);
  for (float& value : x) {
    if (element == DType::bf16) value = static_cast<float>(BFloat16(value));
    if (element == DType::f16) value = static_cast<float>(Float16(value));
  }
  return x;
}

ValueTypes Scale::infer(const Operands& in) const { return {in.floats(0)}; }

Row Scale::evaluate(Evaluation& at) const {
  Row x = at.input(0);
  for (float& value : x) value *= factor;
  return x;
}

ValueTypes ScaleColumns::infer(const Operands& in) const {
  if (factors.size != 1) in.expect_size(factors, in.floats(0).width);
  return {in.floats(0)};
}

Row ScaleColumns::evaluate(Evaluation& at) const {
  Row x = at.input(0);
  const Row values = factors.read();
  for (size_t i = 0; i < x.size(); ++i) x[i] *= values[i % values.size()];
  return x;
}

ValueTypes Add::infer(const Operands& in) const {
  in.expect("the second width", in.floats(1).width, in.floats(0).width);
  in.expect("the second number of rows a token", in.floats(1).copies, in.floats(0).copies);
  return {in.floats(1)};
}

Row Add::evaluate(Evaluation& at) const {
  Row x = at.input(0);
  std::ranges::transform(x, at.input(1), x.begin(), std::plus());
  return x;
}

ValueTypes AddNorm::infer(const Operands& in) const {
  in.expect_norm(norm, in.floats(0).width);
  if (in.size() == 1) return {in.floats(0)};
  return {in.floats(0), Add().infer(in)[0]};
}

Row AddNorm::evaluate(Evaluation& at) const {
  if (at.num_inputs() == 1) return scalar::normed(at.input(0), norm);
  const Row sum = Add().evaluate(at);
  at.set_output(1, sum);
  return scalar::normed(sum, norm);
}

ValueTypes GroupNorm::infer(const Operands& in) const {
  in.expect_multiple("the width", in.floats(0).width, group_size);
  in.expect_norm(norm, norm.gain.size == group_size ? group_size : in.floats(0).width);
  return {in.floats(0)};
}

Row GroupNorm::evaluate(Evaluation& at) const {
  Row y;
  for (const Row& group : scalar::split(at.input(0), group_size)) {
    const Range columns = Range{0, group_size} + static_cast<int>(y.size() % norm.gain.size);
    Norm own = norm;
    own.gain = slice(norm.gain, columns);
    if (norm.bias) own.bias = slice(*norm.bias, columns);
    y = scalar::joined(std::move(y), scalar::normed(group, own));
  }
  return y;
}

ValueTypes Concat::infer(const Operands& in) const {
  ValueType whole = in.floats(0);
  for (int part = 1; part < in.size(); ++part) {
    in.expect("a part's rows a token", in.floats(part).copies, whole.copies);
    whole.width += in.floats(part).width;
  }
  return {whole};
}

Row Concat::evaluate(Evaluation& at) const {
  Row whole;
  for (int part = 0; part < at.num_inputs(); ++part) whole = scalar::joined(std::move(whole), at.input(part));
  return whole;
}

ValueTypes PickColumns::infer(const Operands& in) const {
  ValueType type = in.floats(0);
  type.width = 0;
  for (const Range range : columns) {
    in.expect_at_most("the end of a range", range.end, in.floats(0).width);
    in.expect_at_most("the size of a range", range.size(), range.end);
    type.width += range.size();
  }
  return {type};
}

Row PickColumns::evaluate(Evaluation& at) const {
  const auto x = at.input(0).begin();
  Row y;
  for (const Range range : columns) y.insert(y.end(), x + range.begin, x + range.end);
  return y;
}

ValueTypes SelectOutputs::infer(const Operands& in) const {
  ValueType type = in.any(0);
  type.rows = Rows::outputs;
  return {type};
}

Row SelectOutputs::evaluate(Evaluation& at) const { return at.input(0, at.step().output_rows[at.row()]); }

ValueTypes MergeRows::infer(const Operands& in) const {
  return {{.width = count * in.floats(0).width, .rows = Rows::outputs}};
}

Row MergeRows::evaluate(Evaluation& at) const {
  Row y;
  for (int i = 0; i < count; ++i) {
    y = scalar::joined(std::move(y), at.input(0, at.step().output_rows[at.row()] + i));
  }
  return y;
}

}  // namespace moraine::op
