#include "graph/ops/pooling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/evaluation.h"
#include "graph/ops/operands.h"

namespace moraine::op {
namespace {

double pooled_column(PoolingMode mode, const std::vector<double>& column, int first_position) {
  const double sum = std::accumulate(column.begin(), column.end(), 0.0);
  switch (mode) {
    case PoolingMode::cls: return column.front();
    case PoolingMode::last_token: return column.back();
    case PoolingMode::max: return std::ranges::max(column);
    case PoolingMode::mean: return sum / column.size();
    case PoolingMode::mean_sqrt_length: return sum / std::sqrt(column.size());
    case PoolingMode::weighted_mean: break;
  }
  std::vector<double> weights(column.size());
  std::iota(weights.begin(), weights.end(), first_position + 1);
  return std::inner_product(column.begin(), column.end(), weights.begin(), 0.0) /
         std::accumulate(weights.begin(), weights.end(), 0.0);
}

}  // namespace

int EmbedPosition::row_of(std::span<const Token> tokens) const {
  if (!padding) return static_cast<int>(tokens.size()) - 1;
  if (tokens.back() == *padding) return *padding;
  return *padding + static_cast<int>(std::ssize(tokens) - std::ranges::count(tokens, *padding));
}

ValueTypes EmbedPosition::infer(const Operands& in) const { return Embed{table}.infer(in); }

Row EmbedPosition::evaluate(Evaluation& at) const {
  const auto tokens = at.step().tokens.begin();
  return scalar::looked_up(at.matrix(table), row_of({tokens + at.sequence().begin, tokens + at.row() + 1}));
}

ValueTypes EmbedInput::infer(const Operands& in) const { return Embed{table}.infer(in); }

Row EmbedInput::evaluate(Evaluation& at) const {
  return scalar::looked_up(at.matrix(table),
                           static_cast<int>(at.bound_row(input, at.row()).value_or(Row{0})[0]));
}

ValueTypes PoolSequence::infer(const Operands& in) const {
  return {{.width = in.floats(0).width, .rows = Rows::outputs}};
}

Row PoolSequence::evaluate(Evaluation& at) const {
  const Step& step = at.step();
  const int first = step.output_rows[at.row()];
  Row y(at.input_type(0).width);
  for (size_t i = 0; i < y.size(); ++i) {
    std::vector<double> column;
    for (int row = first; row < step.sequences[step.sequence_of(first)].end; ++row) {
      column.push_back(at.input(0, row)[i]);
    }
    y[i] = pooled_column(mode, column, step.positions[first]);
  }
  return y;
}

}  // namespace moraine::op
