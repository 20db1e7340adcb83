#include "device/cuda/stage.h"

// What writes and reads caches of plain rows, but for attention; and the n-grams that a history feeds.
namespace moraine::cuda {
namespace {

template <typename Arguments>
Stage for_tokens(const StageContext& context, const Arguments& arguments) {
  return [arguments, &queue = context.queue](const Extent& extent) {
    launch(queue, arguments, extent.num_tokens);
  };
}

}  // namespace

Stage make_stage(const op::CacheRows& op, const Task& task, StageContext& context) {
  return for_tokens(context,
                    RowsWrite{context.step, context.states.cache(op.cache), context.at(task.inputs[0])});
}

Stage make_stage(const op::RecentRows& op, const Task& task, StageContext& context) {
  return for_tokens(context, RecentRows{.step = context.step,
                                        .history = context.states.cache(op.history),
                                        .lags = context.weights.keep(op.lags),
                                        .num_lags = static_cast<int>(op.lags.size()),
                                        .y = context.at(task.outputs[0])});
}

Stage make_stage(const op::PoolRows& op, const Task& task, StageContext& context) {
  return for_tokens(context, RowPooling{.step = context.step,
                                        .history = context.states.cache(op.history),
                                        .bias = context.weights.keep(op.bias),
                                        .y = context.at(task.outputs[0]),
                                        .width = context.width(task.outputs[0]),
                                        .ratio = op.ratio,
                                        .overlaps = op.overlaps});
}

Stage make_stage(const op::SelectKeys& op, const Task& task, StageContext& context) {
  const CacheView& cache = context.states.cache(op.cache);
  return for_tokens(context,
                    KeySelection{.step = context.step,
                                 .cache = cache,
                                 .queries = context.at(task.inputs[0]),
                                 .weights = task.inputs.size() == 2 ? context.at(task.inputs[1]) : nullptr,
                                 .selection = context.at<int>(task.outputs[0]),
                                 .num_heads = context.width(task.inputs[0]) / cache.row_dim,
                                 .top_k = op.top_k,
                                 .width = context.width(task.outputs[0]),
                                 .positions_each = op.gives_positions ? cache.compress_ratio : 1,
                                 .with_tail = op.with_tail,
                                 .may_narrow = !context.exact});
}

Stage make_stage(const op::NgramEmbed& op, const Task& task, StageContext& context) {
  std::vector<NgramLookup::Head> heads;
  heads.reserve(op.heads.size());
  for (const auto& [length, rows] : op.heads) heads.push_back({length, rows.begin, rows.size()});
  return for_tokens(context, NgramLookup{.step = context.step,
                                         .ids = context.at(task.inputs[0]),
                                         .heads = context.weights.keep(heads),
                                         .multipliers = context.weights.keep(op.multipliers),
                                         .table = context.weights.matrices(*task.node).views,
                                         .y = context.at(task.outputs[0]),
                                         .num_ids = context.width(task.inputs[0]),
                                         .num_heads = static_cast<int>(heads.size()),
                                         .width = context.graph.matrices[op.table].inputs,
                                         .separator = op.separator});
}

}  // namespace moraine::cuda
