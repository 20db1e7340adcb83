#include "device/cpu/logistic.h"
#include "device/cpu/row_ops/binder.h"

namespace moraine::cpu {

RowOp RowOpBinder::operator()(const op::SiluMul& /*op*/) const {
  return [kernels = kernels_, x = input(0), y = y_](const RunningStep&, int row, float*) {
    kernels->silu_mul(x.row(row), x.row(row) + y.type.width, y.type.width, y.row(row));
  };
}

RowOp RowOpBinder::operator()(const op::SigmoidMul& /*op*/) const {
  return [kernels = kernels_, x = input(0), gates = input(1), y = y_](const RunningStep&, int row, float*) {
    if (gates.type.width > 1) {
      return kernels->sigmoid_mul(gates.row(row), x.row(row), y.type.width, y.row(row));
    }
    kernels->scale(x.row(row), sigmoid(*gates.row(row)), y.type.width, y.row(row));
  };
}

RowOp RowOpBinder::operator()(const op::Gelu& op) const {
  return [op, kernels = kernels_, x = input(0), y = y_](const RunningStep&, int row, float*) {
    kernels->gelu(x.row(row), op.by_tanh, y.type.width, y.row(row));
  };
}

RowOp RowOpBinder::operator()(const op::GatedActivation& op) const {
  return [op, kernels = kernels_, x = input(0), y = y_](const RunningStep&, int row, float*) {
    kernels->gate(x.row(row), x.row(row) + y.type.width, op, y.type.width, y.row(row));
  };
}

RowOp RowOpBinder::operator()(const op::Squash& op) const {
  return [op, kernels = kernels_, x = input(0), y = y_](const RunningStep&, int row, float*) {
    kernels->squash(x.row(row), op, y.type.width, y.row(row));
  };
}

}  // namespace moraine::cpu
