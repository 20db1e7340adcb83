#include "device/cuda/stage.h"

namespace moraine::cuda {
namespace {

CacheWrite writing(const Task& task, const StageContext& context, const CacheView& cache, Value angles,
                   Value queries) {
  return {.step = context.step,
          .cache = cache,
          .x = context.at(task.inputs[0]),
          .angles = context.at(angles),
          .y = context.at(queries),
          .num_heads = context.width(queries) / cache.key_dim,
          .rotary_dim = context.width(angles)};
}

Attention attending(const Task& task, const StageContext& context, const CacheView& cache, Value queries,
                    float scale) {
  return {.step = context.step,
          .cache = cache,
          .queries = context.at(queries),
          .y = context.at(task.outputs[0]),
          .num_heads = context.width(queries) / cache.value_dim,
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
  attention.window = context.graph.caches[op.cache].window.value_or(0);
  return stage_of(context.queue, attention);
}

Stage make_stage(const op::LatentAttention& op, const Task& task, StageContext& context) {
  Attention attention = attending(task, context, context.states.cache(op.cache), task.inputs[0], op.scale);
  attention.rotary_queries = context.at(task.inputs[1]);
  return stage_of(context.queue, attention);
}

// Its scratch holds the rotated queries, and a cache that lasts for this op.
Stage make_stage(const op::EncoderAttention& op, const Task& task, StageContext& context) {
  const int dim = context.width(task.inputs[1]);
  const CacheView cache{.keys = {context.arena[task.outputs[2]]},
                        .values = {context.arena[task.outputs[3]]},
                        .type = context.exact ? Type::f32 : Type::f16,
                        .num_heads = context.width(task.outputs[0]) / dim,
                        .key_dim = dim,
                        .value_dim = dim};
  return [write = stage_of(context.queue, writing(task, context, cache, task.inputs[1], task.outputs[1])),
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
