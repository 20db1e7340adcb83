#pragma once

#include <functional>

#include "device/cuda/arena.h"
#include "device/cuda/blas.h"
#include "device/cuda/state_store.h"

namespace moraine::cuda {

class Exchanges;

// A task with its arguments bound, which puts its kernels on the stream. All plans share it.
using Stage = std::function<void(Extent&)>;

// What stages are made from. All of it outlives them.
struct StageContext {
  const Graph& graph;
  const Lowered& lowered;
  const Queue& queue;
  const Arena& arena;
  const StepView* step;
  WeightStore& weights;
  const StateStore& states;
  Blas& blas;
  Exchanges* exchanges;
  bool exact;

  // These move on as the stages are made.
  int64_t* next_loads = nullptr;
  const Route* received_routes = nullptr;

  const ValueType& type(Value value) const { return lowered.layout(value).type; }
  int width(Value value) const { return type(value).width; }

  template <typename T = float>
  T* at(Value value) const {
    return reinterpret_cast<T*>(arena[value]);
  }
  Operand operand(Value value) const {
    return {arena[value], lowered.layout(value).row_bytes, lowered.layout(value).operand_type};
  }

  // On the GPU. Received rows have none: their routes say which are in use.
  const int* num_live(Value value) const {
    if (type(value).rows == Rows::received) return nullptr;
    return type(value).rows == Rows::tokens ? &step->num_tokens : &step->num_outputs;
  }
};

// The task's inputs, output and operand, for whoever knows the rest.
RowOp row_op_of(const Task& task, const StageContext& context);

// Each is empty for a task that is not of its kind.
Stage make_row_stage(const Task& task, const StageContext& context);
Stage make_product_stage(const Task& task, StageContext& context);
Stage make_attention_stage(const Task& task, const StageContext& context);
Stage make_exchange_stage(const Task& task, StageContext& context);

// The shape alone.
DeltaRule delta_rule_of(const StateSpec& spec);

}  // namespace moraine::cuda
