#pragma once

#include <memory>
#include <span>
#include <vector>

#include "device/cpu/activations.h"
#include "device/cpu/kernels.h"
#include "device/cpu/running_step.h"
#include "device/device.h"

namespace moraine::cpu {

// Work whose tasks may run in any order on any threads, after all of the stage before. No task's arithmetic
// depends on how the work was cut.
class Stage {
 public:
  virtual ~Stage() = default;

  // Runs alone, and may throw. Returns the number of tasks in this step.
  virtual int prepare(RunningStep& step) = 0;

  // `scratch` belongs to the calling thread.
  virtual void run(const RunningStep& step, int task, float* scratch) const = 0;

  // A stage of many small tasks lets a thread claim several, which it then runs in order.
  virtual int most_tasks_at_once() const { return 1; }
  virtual void run_several(const RunningStep& step, Range tasks, float* scratch) const {
    for (int task = tasks.begin; task < tasks.end; ++task) run(step, task, scratch);
  }

  // Where its time is added up, if anywhere.
  double* seconds = nullptr;
};

struct Exchanges;

// What stages are made from, for steps of up to `num_tokens`.
struct StageContext {
  const Graph& graph;
  const Kernels& kernels;
  WeightStore& weights;
  const KvCache& cache;
  const StateStore& states;
  std::vector<Buffer> buffers;
  int num_tokens;
  std::span<float> shared_scratch;  // for the tasks of one stage to pass results on
  Exchanges* exchanges;             // null on a single rank
  std::vector<ExpertLoad>& expert_loads;

  const Buffer& operator[](Value value) const { return buffers[static_cast<int>(value)]; }
};

using StagePtr = std::unique_ptr<Stage>;

// The ops that are stages of their own.
StagePtr make_stage(const op::Linear& op, const Node& node, const StageContext& context);
StagePtr make_stage(const op::HeadLinear& op, const Node& node, const StageContext& context);
StagePtr make_stage(const op::Lora& op, const Node& node, const StageContext& context);
StagePtr make_stage(const op::SortRoutes& op, const Node& node, const StageContext& context);
StagePtr make_stage(const op::GroupedLinear& op, const Node& node, const StageContext& context);
StagePtr make_stage(const op::Attention& op, const Node& node, const StageContext& context);
StagePtr make_stage(const op::LatentAttention& op, const Node& node, const StageContext& context);
StagePtr make_stage(const op::SelectKeys& op, const Node& node, const StageContext& context);
StagePtr make_stage(const op::SparseAttention& op, const Node& node, const StageContext& context);
StagePtr make_stage(const op::EncoderAttention& op, const Node& node, const StageContext& context);
StagePtr make_stage(const op::GatedDelta& op, const Node& node, const StageContext& context);
StagePtr make_stage(const op::GatherColumns& op, const Node& node, const StageContext& context);
StagePtr make_stage(const op::GatherEmbeddings& op, const Node& node, const StageContext& context);
StagePtr make_stage(const op::SendToExperts& op, const Node& node, const StageContext& context);
StagePtr make_stage(const op::CollectFromExperts& op, const Node& node, const StageContext& context);

// What a task of such a stage needs, if any.
int64_t scratch_floats(const op::HeadLinear& op, const WeightStore& weights);
int64_t scratch_floats(const op::Lora& op, const Node& node, const Graph& graph);
int64_t scratch_floats(const op::Attention& op, const Node& node, const Graph& graph);
int64_t scratch_floats(const op::LatentAttention& op, const Node& node, const Graph& graph);
int64_t scratch_floats(const op::SelectKeys& op, const Node& node, const Graph& graph);
int64_t scratch_floats(const op::SparseAttention& op, const Node& node, const Graph& graph);
int64_t scratch_floats(const op::EncoderAttention& op, const Node& node, const Graph& graph);
int64_t scratch_floats(const op::GatedDelta& op, const Node& node, const Graph& graph);

template <typename Op>
concept HasOwnStage =
    requires(const Op& op, const Node& node, const StageContext& context) { make_stage(op, node, context); };

// The others work row by row. Consecutive ones are fused: a row goes through all of them while it is in
// the cache.
StagePtr make_row_stage(std::span<const Node> nodes, const StageContext& context);

// In either way. An all-reduce has none, as it would add in an order that depends on the number of ranks.
bool has_kernel(const Op& op);

}  // namespace moraine::cpu
