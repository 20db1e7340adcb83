#pragma once

#include <memory>
#include <span>
#include <vector>

#include "device/cpu/activations.h"
#include "device/cpu/kernels.h"
#include "graph/device.h"

namespace moraine::cpu {

// Work whose tasks may run in any order on any threads, after all of the stage before. No task's arithmetic
// depends on how the work was cut.
class Stage {
 public:
  virtual ~Stage() = default;

  // Runs alone, and may throw. Returns the number of tasks in this step.
  virtual int prepare(Step& step) = 0;

  // `scratch` belongs to the calling thread.
  virtual void run(const Step& step, int task, float* scratch) const = 0;

  // A stage of many small tasks lets a thread claim several, which it then runs in order.
  virtual int most_tasks_at_once() const { return 1; }
  virtual void run_several(const Step& step, Range tasks, float* scratch) const {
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

// Consecutive ops that each work row by row, fused: a row goes through all of them while it is in the cache.
std::unique_ptr<Stage> make_row_stage(std::span<const Node> nodes, const StageContext& context);

std::unique_ptr<Stage> make_dispatch_stage(const Node& node, const StageContext& context);
std::unique_ptr<Stage> make_product_stage(const Node& node, const StageContext& context);
std::unique_ptr<Stage> make_head_product_stage(const Node& node, const StageContext& context);
std::unique_ptr<Stage> make_attention_stage(const Node& node, const StageContext& context);
std::unique_ptr<Stage> make_latent_attention_stage(const Node& node, const StageContext& context);
std::unique_ptr<Stage> make_encoder_attention_stage(const Node& node, const StageContext& context);
std::unique_ptr<Stage> make_delta_stage(const Node& node, const StageContext& context);
std::unique_ptr<Stage> make_exchange_stage(const Node& node, const StageContext& context);

// The scratch that a task of such a stage needs.
int64_t head_product_scratch_floats(const Graph& graph, const Node& node);
int64_t attention_scratch_floats(const Graph& graph, const Node& node);
int64_t latent_attention_scratch_floats(const Graph& graph, const Node& node);
int64_t encoder_attention_scratch_floats(const Graph& graph, const Node& node);
int64_t delta_scratch_floats(const Graph& graph, const Node& node);

}  // namespace moraine::cpu
