#pragma once

#include <functional>

#include "device/cuda/arena.h"
#include "device/cuda/blas.h"
#include "device/cuda/state_store.h"

namespace moraine::cuda {

class Exchanges;
class HostLayers;

// A task with its arguments bound, which puts its kernels on the stream. All plans share it.
using Stage = std::function<void(Extent&)>;

// What stages are made from. All of it outlives them.
struct StageContext {
  const Graph& graph;
  const Tasks& tasks;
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

  HostLayers* host_layers = nullptr;

  const ValueType& type(Value value) const { return tasks.layout(value).type; }
  int width(Value value) const { return type(value).width; }

  template <typename T = float>
  T* at(Value value) const {
    return reinterpret_cast<T*>(arena[value]);
  }
  Operand operand(Value value) const {
    return {arena[value], tasks.layout(value).row_bytes, tasks.layout(value).operand_type};
  }

  // On the GPU. Received rows have none: their routes say which are in use.
  const int* num_live(Value value) const {
    if (type(value).rows == Rows::received) return nullptr;
    return type(value).rows == Rows::tokens ? &step->num_tokens : &step->num_outputs;
  }
};

// The task's inputs, output and operand, for whoever knows the rest.
RowOp row_op_of(const Task& task, const StageContext& context);

// The ops that have kernels of their own.
Stage make_stage(const op::Linear& op, const Task& task, StageContext& context);
Stage make_stage(const op::HeadLinear& op, const Task& task, StageContext& context);
Stage make_stage(const op::Route& op, const Task& task, StageContext& context);
Stage make_stage(const op::SortRoutes& op, const Task& task, StageContext& context);
Stage make_stage(const op::GroupedLinear& op, const Task& task, StageContext& context);
Stage make_stage(const op::Experts& op, const Task& task, StageContext& context);  // on the host
Stage make_stage(const op::RopeCache& op, const Task& task, StageContext& context);
Stage make_stage(const op::Attention& op, const Task& task, StageContext& context);
Stage make_stage(const op::LatentCache& op, const Task& task, StageContext& context);
Stage make_stage(const op::LatentAttention& op, const Task& task, StageContext& context);
Stage make_stage(const op::EncoderAttention& op, const Task& task, StageContext& context);
Stage make_stage(const op::GatedDelta& op, const Task& task, StageContext& context);
Stage make_stage(const op::CacheRows& op, const Task& task, StageContext& context);
Stage make_stage(const op::RecentRows& op, const Task& task, StageContext& context);
Stage make_stage(const op::PoolRows& op, const Task& task, StageContext& context);
Stage make_stage(const op::SelectKeys& op, const Task& task, StageContext& context);
Stage make_stage(const op::SparseAttention& op, const Task& task, StageContext& context);
Stage make_stage(const op::NgramEmbed& op, const Task& task, StageContext& context);
Stage make_stage(const op::StreamWeights& op, const Task& task, StageContext& context);
Stage make_stage(const op::MatchStreams& op, const Task& task, StageContext& context);
Stage make_stage(const op::Lora& op, const Task& task, StageContext& context);
Stage make_stage(const op::GatherColumns& op, const Task& task, StageContext& context);
Stage make_stage(const op::GatherEmbeddings& op, const Task& task, StageContext& context);
Stage make_stage(const op::AllReduce& op, const Task& task, StageContext& context);
Stage make_stage(const op::SendToExperts& op, const Task& task, StageContext& context);
Stage make_stage(const op::CollectFromExperts& op, const Task& task, StageContext& context);

template <typename Op>
concept HasOwnStage =
    requires(const Op& op, const Task& task, StageContext& context) { make_stage(op, task, context); };

// The others are kinds of RowOp, and so is a task that only makes an operand.
Stage make_row_stage(const Task& task, const StageContext& context);

// In either way.
Stage stage_for(const Task& task, StageContext& context);

// The shape alone.
DeltaRule delta_rule_of(const StateSpec& spec);

}  // namespace moraine::cuda
