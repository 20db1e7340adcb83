#include <array>
#include <utility>

#include "device/cpu/row_ops/binder.h"

namespace moraine::cpu {
namespace {

// The two lines of a table that a patch lies between, with their weights.
std::array<std::pair<int, float>, 2> lines_around(const RunningStep& step, const op::AddGridEmbedding& op,
                                                  int row, int axis) {
  const Binding& positions = step.inputs[op.positions];
  const int side = op.side;
  const int last = std::max(positions.row<int>(step.sequence_of(row).end - 1)[axis], 1);
  const int64_t place = int64_t{positions.row<int>(row)[axis]} * (side - 1);
  const auto line = static_cast<int>(place / last);
  const float beyond = static_cast<float>(place % last) / last;
  return {{{line, 1 - beyond}, {std::min(line + 1, side - 1), beyond}}};
}

}  // namespace

RowOp RowOpBinder::operator()(const op::Input& op) const {
  return [op, y = y_](const RunningStep& step, int row, float*) {
    std::copy_n(step.inputs[op.input].row<float>(row), y.type.width, y.row(row));
  };
}

RowOp RowOpBinder::operator()(const op::Embed& op) const {
  const Range own = Range{0, context_.graph.matrices[op.table].outputs} + op.first_token;
  return
      [own, y = y_, &weights = context_.weights, table = op.table](const RunningStep& step, int row, float*) {
        const std::span embedding(y.row(row), y.type.width);
        if (own.contains(step.tokens[row])) {
          return weights.unpack(table, step.tokens[row] - own.begin, embedding);
        }
        std::ranges::fill(embedding, 0.0F);
      };
}

RowOp RowOpBinder::operator()(const op::TokenId& /*op*/) const {
  return [y = y_](const RunningStep& step, int row, float*) {
    *y.row(row) = static_cast<float>(step.tokens[row]);
  };
}

RowOp RowOpBinder::operator()(const op::LoraId& op) const {
  return [op, y = y_](const RunningStep& step, int row, float*) {
    const int* id = step.inputs[op.input].row<int>(row);
    *y.row(row) = id != nullptr ? static_cast<float>(*id) : 0;
  };
}

RowOp RowOpBinder::operator()(const op::NgramEmbed& op) const {
  return
      [&op, &weights = context_.weights, ids = input(0), y = y_](const RunningStep& step, int row, float*) {
        const size_t width = y.type.width / op.heads.size();
        for (size_t head = 0; head < op.heads.size(); ++head) {
          weights.unpack(op.table, op.row_of(op.heads[head], ids.row(row), step.positions[row]),
                         {y.row(row) + head * width, width});
        }
      };
}

RowOp RowOpBinder::operator()(const op::AddGridEmbedding& op) const {
  return [op, kernels = kernels_, &weights = context_.weights, x = input(0), y = y_](
             const RunningStep& step, int row, float* embedding) {
    const float* sum = x.row(row);
    for (const auto& [down, down_weight] : lines_around(step, op, row, 1)) {
      for (const auto& [across, across_weight] : lines_around(step, op, row, 2)) {
        weights.unpack(op.table, down * op.side + across, std::span(embedding, y.type.width));
        kernels->add_scaled(sum, embedding, down_weight * across_weight, y.type.width, y.row(row));
        sum = y.row(row);
      }
    }
  };
}

RowOp RowOpBinder::operator()(const op::MergeInput& op) const {
  return [op, kernels = kernels_, x = input(0), y = y_](const RunningStep& step, int row, float*) {
    const auto* given = step.inputs[op.input].row<float>(row);
    if (given != nullptr && op.adds) {
      return kernels->add_scaled(x.row(row), given + op.first_column, 1, y.type.width, y.row(row));
    }
    std::copy_n(given != nullptr ? given + op.first_column : x.row(row), y.type.width, y.row(row));
  };
}

}  // namespace moraine::cpu
