#include "device/cuda/stage.h"

namespace moraine::cuda {
namespace {

struct AttentionBinder {
  const Task& task;
  const StageContext& context;

  Stage operator()(const auto& /*other*/) const { return {}; }

  Stage operator()(const op::RopeCache& op) const {
    CacheWrite write = writing(context.states.cache(op.cache), task.inputs[1], task.outputs[0]);
    write.query_norm = context.weights.keep(op.query_norm);
    write.key_norm = context.weights.keep(op.key_norm);
    return stage_of(write);
  }

  Stage operator()(const op::LatentCache& op) const {
    CacheWrite write = writing(context.states.cache(op.cache), task.inputs[2], task.outputs[0]);
    write.compressed = context.at(task.inputs[1]);
    write.num_heads = op.num_heads;
    write.query_dim = context.width(task.inputs[0]) / op.num_heads;
    write.interleaved = op.interleaved;
    write.key_norm = context.weights.keep(std::optional(op.norm));
    return stage_of(write);
  }

  Stage operator()(const op::Attention& op) const {
    Attention attention = attending(context.states.cache(op.cache), task.inputs[0], op.scale);
    attention.window = op.window.value_or(0);
    return stage_of(attention);
  }

  Stage operator()(const op::LatentAttention& op) const {
    Attention attention = attending(context.states.cache(op.cache), task.inputs[0], op.scale);
    attention.rotary_queries = context.at(task.inputs[1]);
    return stage_of(attention);
  }

  // Its scratch holds the rotated queries, and a cache that lasts for this op.
  Stage operator()(const op::EncoderAttention& op) const {
    const int dim = context.width(task.inputs[1]);
    const CacheView cache{.keys = {context.arena[task.outputs[2]]},
                          .values = {context.arena[task.outputs[3]]},
                          .type = context.exact ? Type::f32 : Type::f16,
                          .num_heads = context.width(task.outputs[0]) / dim,
                          .key_dim = dim,
                          .value_dim = dim};
    return [write = stage_of(writing(cache, task.inputs[1], task.outputs[1])),
            attend = stage_of(attending(cache, task.outputs[1], op.scale))](Extent& extent) {
      write(extent);
      attend(extent);
    };
  }

  Stage operator()(const op::GatedDelta& op) const {
    DeltaRule rule = delta_rule_of(context.graph.states[op.state]);
    rule.step = context.step;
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
    return
        [rule, &queue = context.queue](const Extent& extent) { launch(queue, rule, extent.num_sequences); };
  }

  CacheWrite writing(const CacheView& cache, Value angles, Value queries) const {
    return {.step = context.step,
            .cache = cache,
            .x = context.at(task.inputs[0]),
            .angles = context.at(angles),
            .y = context.at(queries),
            .num_heads = context.width(queries) / cache.key_dim,
            .rotary_dim = context.width(angles)};
  }

  Attention attending(const CacheView& cache, Value queries, float scale) const {
    return {.step = context.step,
            .cache = cache,
            .queries = context.at(queries),
            .y = context.at(task.outputs[0]),
            .num_heads = context.width(queries) / cache.value_dim,
            .scale = scale,
            .may_narrow = !context.exact};
  }

  Stage stage_of(const CacheWrite& write) const {
    return [write, &queue = context.queue](const Extent& extent) { launch(queue, write, extent.num_tokens); };
  }

  Stage stage_of(const Attention& attention) const {
    return [attention, &queue = context.queue](const Extent& extent) {
      launch(queue, attention, extent.num_tokens, extent.num_sequences);
    };
  }
};

}  // namespace

DeltaRule delta_rule_of(const StateSpec& spec) {
  return {.num_heads = spec.num_heads,
          .key_dim = spec.key_dim,
          .value_dim = spec.value_dim,
          .num_taps = spec.num_taps,
          .length_epsilon = op::GatedDelta::kLengthEpsilon};
}

Stage make_attention_stage(const Task& task, const StageContext& context) {
  return std::visit(AttentionBinder{task, context}, task.node->op);
}

}  // namespace moraine::cuda
