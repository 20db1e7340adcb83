#include "device/cuda/stage.h"

namespace moraine::cuda {
namespace {

CacheWrite writing(const Task& task, const StageContext& context, const CacheView& cache,
                   std::optional<Value> angles, Value queries) {
  return {.step = context.step,
          .cache = cache,
          .x = context.at(task.inputs[0]),
          .angles = angles ? context.at(*angles) : nullptr,
          .y = context.at(queries),
          .num_heads = context.width(queries) / cache.key_dim,
          .rotary_dim = angles ? context.width(*angles) : 0};
}

Attention attending(const Task& task, const StageContext& context, const CacheView& cache, Value queries,
                    float scale) {
  const int num_heads = context.width(task.outputs[0]) / cache.value_dim;
  return {.step = context.step,
          .cache = cache,
          .queries = context.at(queries),
          .y = context.at(task.outputs[0]),
          .num_heads = num_heads,
          .query_dim = context.width(queries) / num_heads,
          .scale = scale,
          .may_narrow = !context.exact};
}

Stage stage_of(const Queue& queue, const CacheWrite& write) {
  return [write, &queue](const Extent& extent) { launch(queue, write, extent.num_tokens); };
}

Stage stage_of(const Queue& queue, const Attention& attention) {
  return [attention, &queue](const Extent& extent) {
    launch(queue, attention, extent.num_tokens, extent.num_sequences);
  };
}

CacheView with_columns(CacheView rows, const op::SparseAttention& op) {
  const int first = op.value_columns.begin;
  rows.key_dim = op.key_dim;
  rows.value_dim = op.value_columns.size();
  rows.values.data += first * bits_of(rows.type) / 8;
  if (rows.values.scales != nullptr) {
    rows.values.scales += first;
    rows.values.offsets += first;
  }
  return rows;
}

}  // namespace

Stage make_stage(const op::RopeCache& op, const Task& task, StageContext& context) {
  CacheWrite write = writing(task, context, context.states.cache(op.cache), task.inputs[1], task.outputs[0]);
  write.query_norm = context.weights.keep(op.query_norm);
  write.key_norm = context.weights.keep(op.key_norm);
  return stage_of(context.queue, write);
}

Stage make_stage(const op::LatentCache& op, const Task& task, StageContext& context) {
  CacheWrite write = writing(task, context, context.states.cache(op.cache), task.inputs[2], task.outputs[0]);
  write.compressed = context.at(task.inputs[1]);
  write.num_heads = op.num_heads;
  write.query_dim = context.width(task.inputs[0]) / op.num_heads;
  write.interleaved = op.interleaved;
  write.key_norm = context.weights.keep(std::optional(op.norm));
  return stage_of(context.queue, write);
}

Stage make_stage(const op::Attention& op, const Task& task, StageContext& context) {
  Attention attention = attending(task, context, context.states.cache(op.cache), task.inputs[0], op.scale);
  attention.sinks = context.weights.keep(op.sinks);
  return stage_of(context.queue, attention);
}

Stage make_stage(const op::LatentAttention& op, const Task& task, StageContext& context) {
  Attention attention = attending(task, context, context.states.cache(op.cache), task.inputs[0], op.scale);
  attention.rotary_queries = context.at(task.inputs[1]);
  return stage_of(context.queue, attention);
}

// Each cache has its own scales, and so its own launch. The scratch holds what weight the first found.
Stage make_stage(const op::SparseAttention& op, const Task& task, StageContext& context) {
  static_assert(op::SparseAttention::kMaxCaches == 2);
  std::vector<Attention> launches;
  launches.reserve(op.caches.size());
  for (const CacheId id : op.caches) {
    launches.push_back(
        attending(task, context, with_columns(context.states.cache(id), op), task.inputs[0], op.scale));
  }
  launches.front().sinks = context.weights.keep(op.sinks);
  if (launches.size() > 1) {
    launches.back().earlier_log_weights = launches.front().log_weights = context.at(task.outputs[1]);
  }
  if (task.inputs.size() == 2) {
    launches.back().selection = context.at<int>(task.inputs[1]);
    launches.back().selection_width = context.width(task.inputs[1]);
  }
  return [launches, &queue = context.queue](const Extent& extent) {
    for (const Attention& attention : launches) {
      launch(queue, attention, extent.num_tokens, extent.num_sequences);
    }
  };
}

// Its scratch holds the rotated queries, and a cache that lasts for this op.
Stage make_stage(const op::EncoderAttention& op, const Task& task, StageContext& context) {
  const auto angles = op.head_dim > 0 ? std::nullopt : std::optional(task.inputs[1]);
  const int dim = angles ? context.width(*angles) : op.head_dim;
  const CacheView cache{.keys = {context.arena[task.outputs[2]]},
                        .values = {context.arena[task.outputs[3]]},
                        .type = context.exact ? Type::f32 : Type::f16,
                        .num_heads = context.width(task.outputs[0]) / dim,
                        .row_dim = dim,
                        .key_dim = dim,
                        .value_dim = dim};
  return [write = stage_of(context.queue, writing(task, context, cache, angles, task.outputs[1])),
          attend = stage_of(context.queue, attending(task, context, cache, task.outputs[1], op.scale))](
             Extent& extent) {
    write(extent);
    attend(extent);
  };
}

Stage make_stage(const op::GatedDelta& op, const Task& task, StageContext& context) {
  DeltaRule rule = delta_rule_of(context.graph.states[op.state]);
  rule.step = context.step;
  rule.cache_group = context.states.recurrent_group();
  rule.projected = context.at(task.inputs[0]);
  rule.head_gates = context.at(task.inputs[1]);
  rule.y = context.at(task.outputs[0]);
  rule.states = context.states.states(op.state);
  rule.spares = context.states.spares();
  rule.taps = context.weights.keep(op.taps.read());
  rule.log_rates = context.weights.keep(op.log_rates.read());
  rule.step_biases = context.weights.keep(op.step_biases.read());
  rule.norm = context.weights.keep(std::optional(op.norm));
  rule.num_key_heads = op.num_key_heads;
  rule.decays_per_head = op.decays_per_head();
  rule.has_sigmoid_gates = op.has_sigmoid_gates;
  rule.has_least_log_decay = op.least_log_decay.has_value();
  rule.least_log_decay = op.least_log_decay.value_or(0);
  return [rule, &queue = context.queue](const Extent& extent) { launch(queue, rule, extent.num_sequences); };
}

DeltaRule delta_rule_of(const StateSpec& spec) {
  return {.num_heads = spec.num_heads,
          .key_dim = spec.key_dim,
          .value_dim = spec.value_dim,
          .num_taps = spec.num_taps,
          .length_epsilon = op::GatedDelta::kLengthEpsilon};
}

}  // namespace moraine::cuda
