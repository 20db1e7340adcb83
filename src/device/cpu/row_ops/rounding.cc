#include <utility>

#include "device/cpu/row_ops/binder.h"

namespace moraine::cpu {

RowOp RowOpBinder::operator()(const op::RoundRows& op) const {
  return [op, kernels = kernels_, x = input(0), y = y_](const RunningStep&, int row, float* scratch) {
    const float* source = x.row(row);
    if (op.rounding.rotate) kernels->rotate_blocks(std::exchange(source, scratch), y.type.width, scratch);
    const CodeRow codes{y.row<std::byte>(row)};
    codes.scale() = kernels->round_row(source, op.rounding, y.type.width, codes.values());
  };
}

RowOp RowOpBinder::operator()(const op::Quantize& op) const {
  const bool per_expert = node_.inputs.size() == 2;
  std::vector<const float*> multipliers;
  for (const MatrixId reader : op.readers) {
    const std::optional<Vector>& own = context_.graph.matrices[reader].input_multipliers;
    multipliers.push_back(own ? context_.weights.vector(*own) : nullptr);
  }
  return [&op, per_expert, multipliers = std::move(multipliers), kernels = kernels_,
          weights = &context_.weights, x = input(0), routes = input(per_expert ? 1 : 0),
          y = y_](const RunningStep&, int row, float* scratch) {
    const int reader = per_expert ? routes.row<Choice>(row)->expert : 0;
    const PanelLayout& layout = weights->matrix(op.readers[reader]).layout();
    const int source_row = x.type.copies == 1 ? row / y.type.copies : row;
    if (x.type.kind == ValueType::Kind::codes) {
      const CodeRow codes{x.row<std::byte>(source_row)};
      std::copy_n(codes.values(), layout.inputs, scratch);
      return kernels->lay_out_codes(scratch, codes.scale(), layout, y.row<std::byte>(row));
    }
    const float* source = x.row(source_row);
    if (const InputOrder& order = layout.format.input.order) {
      std::ranges::transform(*order.columns, scratch, [source](int column) { return source[column]; });
      source = scratch;
    }
    if (!layout.is_integer()) {
      std::copy_n(source, layout.inputs, y.row(row));
      return;
    }
    if (const float* factors = multipliers[reader]) {
      kernels->multiply_each(std::exchange(source, scratch), factors, layout.inputs, scratch);
    }
    if (layout.format.input.rotate) {
      kernels->rotate_blocks(std::exchange(source, scratch), layout.inputs, scratch);
    }
    kernels->quantize(source, layout, y.row<std::byte>(row));
  };
}

}  // namespace moraine::cpu
