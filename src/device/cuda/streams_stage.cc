#include "device/cuda/stage.h"

// The weights of hyper-connections. Mixing by them is a row op.
namespace moraine::cuda {
namespace {

template <typename Arguments>
Stage for_rows(const Task& task, const StageContext& context, const Arguments& arguments) {
  return [arguments, rows = context.type(task.outputs[0]).rows,
          &queue = context.queue](const Extent& extent) { launch(queue, arguments, extent.count(rows)); };
}

}  // namespace

Stage make_stage(const op::StreamWeights& op, const Task& task, StageContext& context) {
  return for_rows(task, context,
                  StreamWeighing{.num_live = context.num_live(task.outputs[0]),
                                 .logits = context.at(task.inputs[0]),
                                 .scales = context.weights.keep(op.scales.read()),
                                 .biases = context.weights.keep(op.biases.read()),
                                 .pre = context.at(task.outputs[0]),
                                 .post = op.only_reads() ? nullptr : context.at(task.outputs[1]),
                                 .mix = op.only_reads() ? nullptr : context.at(task.outputs[2]),
                                 .count = op.count,
                                 .num_iterations = op.num_iterations,
                                 .epsilon = op.epsilon});
}

Stage make_stage(const op::MatchStreams& op, const Task& task, StageContext& context) {
  return for_rows(task, context,
                  StreamMatching{.num_live = context.num_live(task.outputs[0]),
                                 .keys = context.at(task.inputs[0]),
                                 .queries = context.at(task.inputs[1]),
                                 .y = context.at(task.outputs[0]),
                                 .count = op.count,
                                 .width = context.width(task.inputs[0]) / op.count,
                                 .least_magnitude = op::MatchStreams::kLeastMagnitude});
}

}  // namespace moraine::cuda
