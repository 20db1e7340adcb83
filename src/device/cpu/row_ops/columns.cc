#include "base/floats.h"
#include "device/cpu/row_ops/binder.h"

namespace moraine::cpu {
namespace {

// Calls `use` with a pointer of the element's type.
void with_floats(const Buffer& buffer, int row, const auto& use) {
  if (buffer.type.element == DType::f32) return use(buffer.row(row));
  buffer.type.element == DType::bf16 ? use(buffer.row<BFloat16>(row)) : use(buffer.row<Float16>(row));
}

}  // namespace

RowOp RowOpBinder::operator()(const op::Cast& /*op*/) const {
  return [x = input(0), y = y_](const RunningStep&, int row, float*) {
    with_floats(x, row, [&](const auto* from) {
      with_floats(y, row, [&]<typename To>(To* to) {
        for (int i = 0; i < y.type.width; ++i) to[i] = static_cast<To>(static_cast<float>(from[i]));
      });
    });
  };
}

RowOp RowOpBinder::operator()(const op::Scale& op) const {
  return [op, kernels = kernels_, x = input(0), y = y_](const RunningStep&, int row, float*) {
    kernels->scale(x.row(row), op.factor, y.type.width, y.row(row));
  };
}

RowOp RowOpBinder::operator()(const op::ScaleColumns& op) const {
  return [&op, factors = context_.weights.vector(op.factors), kernels = kernels_, x = input(0), y = y_](
             const RunningStep&, int row, float*) {
    if (op.factors.size == 1) return kernels->scale(x.row(row), *factors, y.type.width, y.row(row));
    kernels->multiply_each(x.row(row), factors, y.type.width, y.row(row));
  };
}

RowOp RowOpBinder::operator()(const op::Add& /*op*/) const {
  return [kernels = kernels_, x = input(0), update = input(1), y = y_](const RunningStep&, int row, float*) {
    kernels->add_scaled(x.row(row), update.row(row), 1, y.type.width, y.row(row));
  };
}

RowOp RowOpBinder::operator()(const op::AddNorm& op) const {
  const NormWeights norm = context_.weights.norm(op.norm);
  if (node_.inputs.size() == 1) {
    return [norm, kernels = kernels_, x = input(0), y = y_](const RunningStep&, int row, float*) {
      kernels->rms_norm(x.row(row), norm, y.type.width, y.row(row));
    };
  }
  return [norm, kernels = kernels_, x = input(0), update = input(1), y = y_,
          sum = context_[node_.outputs[1]]](const RunningStep&, int row, float*) {
    kernels->add_scaled(x.row(row), update.row(row), 1, y.type.width, sum.row(row));
    kernels->rms_norm(sum.row(row), norm, y.type.width, y.row(row));
  };
}

RowOp RowOpBinder::operator()(const op::GroupNorm& op) const {
  return [&op, whole = context_.weights.norm(op.norm), kernels = kernels_, x = input(0), y = y_](
             const RunningStep&, int row, float*) {
    for (int first = 0; first < y.type.width; first += op.group_size) {
      NormWeights norm = whole;
      norm.gain += first % op.norm.gain.size;
      if (norm.bias != nullptr) norm.bias += first % op.norm.gain.size;
      kernels->rms_norm(x.row(row) + first, norm, op.group_size, y.row(row) + first);
    }
  };
}

RowOp RowOpBinder::operator()(const op::Concat& /*op*/) const {
  std::vector<Buffer> parts;
  parts.reserve(node_.inputs.size());
  for (const Value part : node_.inputs) parts.push_back(context_[part]);
  return [parts, y = y_](const RunningStep&, int row, float*) {
    float* next = y.row(row);
    for (const Buffer& part : parts) next = std::copy_n(part.row(row), part.type.width, next);
  };
}

RowOp RowOpBinder::operator()(const op::PickColumns& op) const {
  return [&op, x = input(0), y = y_](const RunningStep&, int row, float*) {
    float* next = y.row(row);
    for (const Range range : op.columns) next = std::copy_n(x.row(row) + range.begin, range.size(), next);
  };
}

RowOp RowOpBinder::operator()(const op::SelectOutputs& /*op*/) const {
  return [x = input(0), y = y_](const RunningStep& step, int row, float*) {
    const int source = step.output_rows[row / y.type.copies] * y.type.copies + row % y.type.copies;
    std::copy_n(x.row<std::byte>(source), y.row_bytes, y.row<std::byte>(row));
  };
}

RowOp RowOpBinder::operator()(const op::MergeRows& op) const {
  return [op, x = input(0), y = y_](const RunningStep& step, int row, float*) {
    float* next = y.row(row);
    for (int i = 0; i < op.count; ++i) {
      next = std::copy_n(x.row(step.output_rows[row] + i), x.type.width, next);
    }
  };
}

}  // namespace moraine::cpu
