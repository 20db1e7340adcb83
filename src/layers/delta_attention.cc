#include "layers/delta_attention.h"

#include <fmt/core.h>

#include "base/json.h"
#include "layers/convolution.h"
#include "layers/linear.h"
#include "layers/norm.h"

namespace moraine {
namespace {

constexpr int kMaxDeltaHeads = 1024;
constexpr int kMaxDeltaHeadDim = 4096;

// This rank's share of a layer.
struct DeltaHeads {
  DeltaHeads(const Scope& scope, const DeltaAttentionSpec& spec)
      : scope(scope),
        spec(spec),
        split(scope.shard.split_heads(spec.num_value_heads, spec.num_key_heads, "linear attention heads")),
        heads(scope.shard.own(split.heads)),
        key_heads(scope.shard.own(split.key_heads)) {}

  // Its queries, keys and values among those of the layer.
  std::vector<Range> channels() const {
    const Range queries = key_heads * spec.key_dim;
    return {queries, queries + spec.key_width(), heads * spec.value_dim + 2 * spec.key_width()};
  }

  // `decay` is the place of the vectors that say how states decay.
  op::GatedDelta rule(const Matrix& convolution, const Scope& decay, int decays_per_head,
                      std::string_view norm) const {
    return {.state = scope.graph.add_state({heads.size(), spec.key_dim, spec.value_dim, spec.num_taps}),
            .num_key_heads = key_heads.size(),
            .taps = taps_of(convolution, channels()),
            .log_rates = slice(scope.weights.vector(decay.name("A_log"), spec.num_value_heads), heads),
            .step_biases =
                slice(scope.weights.vector(decay.name("dt_bias"), spec.num_value_heads * decays_per_head),
                      heads * decays_per_head),
            .norm = read_norm(scope / norm, spec.value_dim, {spec.norm_epsilon}),
            .has_sigmoid_gates = spec.has_sigmoid_gates,
            .least_log_decay = spec.least_log_decay};
  }

  Value join(Value outputs, Projection projection) const {
    return row_parallel_linear(scope, outputs, in_columns(split.heads, spec.value_dim),
                               MatrixRole::attention_output, projection);
  }

  const Scope& scope;
  const DeltaAttentionSpec& spec;
  HeadSplit split;
  Range heads;
  Range key_heads;
};

// These give the two inputs of op::GatedDelta.
std::pair<Value, Value> project_apart(const DeltaHeads& own, Value x) {
  const DeltaAttentionSpec& spec = own.spec;
  std::vector<Range> kept = own.channels();
  kept.push_back(kept.back() + spec.value_width());
  const Value projected =
      linear(own.scope, x, MatrixRole::attention_input,
             {{"in_proj_qkv", spec.num_channels()}, {"in_proj_z", spec.value_width()}}, kept);
  return {projected, linear(own.scope, x, MatrixRole::gate,
                            {{"in_proj_b", spec.num_value_heads, false, own.heads},
                             {"in_proj_a", spec.num_value_heads, false, own.heads}})};
}

std::pair<Value, Value> project_fused(const DeltaHeads& own, Value x) {
  const DeltaAttentionSpec& spec = own.spec;
  const int group = spec.num_value_heads / spec.num_key_heads;
  const int stride = 2 * spec.key_dim + 2 * group * spec.value_dim;
  std::vector<Range> keys;
  std::vector<Range> values;
  std::vector<Range> head_gates;
  for (const int half : {0, 1}) {
    for (int key_head = own.key_heads.begin; key_head < own.key_heads.end; ++key_head) {
      const Range heads = overlap(own.heads + -key_head * group, {0, group}) + half * group;
      keys.push_back(Range{half, half + 1} * spec.key_dim + key_head * stride);
      values.push_back(heads * spec.value_dim + 2 * spec.key_dim + key_head * stride);
      head_gates.push_back(heads + 2 * key_head * group);
    }
  }
  keys.insert(keys.end(), values.begin(), values.end());
  const Value projected = linear(own.scope, x, MatrixRole::attention_input,
                                 {{"in_proj_qkvz", spec.num_key_heads * stride}}, keys);
  return {projected,
          linear(own.scope, x, MatrixRole::gate, {{"in_proj_ba", 2 * spec.num_value_heads}}, head_gates)};
}

// Stored whole, or for queries, keys and values apart.
Matrix kimi_convolution(const Scope& scope, const DeltaAttentionSpec& spec) {
  if (scope.contains("conv1d.weight")) {
    return read_convolution(scope / "conv1d", spec.num_channels(), spec.num_taps);
  }
  std::vector<Matrix> parts;
  for (const char* name : {"q_conv1d", "k_conv1d", "v_conv1d"}) {
    parts.push_back(read_convolution(scope / name, spec.key_width(), spec.num_taps));
    if (parts.back().format == parts[0].format) continue;
    scope.weights.report(
        fmt::format("{} and {} differ in type; export the model again", parts.back().name, parts[0].name));
    parts.back() = parts[0];
  }
  return concatenate(std::move(parts));
}

}  // namespace

DeltaAttentionSpec DeltaAttentionSpec::of_qwen(const Config& config, float norm_epsilon) {
  const auto gates = config.get<std::string>("output_gate_type", "silu");
  if (gates != "silu" && gates != "swish" && gates != "sigmoid") {
    config.reject("output_gate_type", fmt::format(R"(is "{}", but must be silu or sigmoid)", gates));
  }
  const DeltaAttentionSpec spec{.num_key_heads = config.size("linear_num_key_heads", 16, kMaxDeltaHeads),
                                .num_value_heads = config.size("linear_num_value_heads", 32, kMaxDeltaHeads),
                                .key_dim = config.size("linear_key_head_dim", 128, kMaxDeltaHeadDim),
                                .value_dim = config.size("linear_value_head_dim", 128, kMaxDeltaHeadDim),
                                .num_taps = config.size("linear_conv_kernel_dim", 4, kMaxTaps),
                                .norm_epsilon = norm_epsilon,
                                .has_sigmoid_gates = gates == "sigmoid"};
  if (spec.num_value_heads % spec.num_key_heads != 0) {
    config.reject("linear_num_key_heads", fmt::format("is {}, which does not divide the {} value heads",
                                                      spec.num_key_heads, spec.num_value_heads));
  }
  return spec;
}

// What linear_attn_config has wins over the keys beside it, which transformers writes.
DeltaAttentionSpec DeltaAttentionSpec::of_glm(const Config& config, float norm_epsilon) {
  const Config inner = config.get("linear_attn_config", config.with(Json::object()));
  const int num_heads =
      inner.size("num_heads", config.size("linear_num_heads", 64, kMaxDeltaHeads), kMaxDeltaHeads);
  const int dim =
      inner.size("head_dim", config.size("linear_head_dim", 128, kMaxDeltaHeadDim), kMaxDeltaHeadDim);
  const bool is_inside = inner.has("gate_lower_bound") || inner.is_null("gate_lower_bound");
  const bool is_unbounded =
      (is_inside ? inner.is_null("gate_lower_bound") : config.is_null("linear_lower_bound")) &&
      !inner.get("safe_gate", config.has("linear_attn_config"));
  const double bound =
      is_inside ? inner.get("gate_lower_bound", -5.0) : config.get("linear_lower_bound", -5.0);
  if (bound >= 0) {
    (is_inside ? inner : config)
        .reject(is_inside ? "gate_lower_bound" : "linear_lower_bound", "must be below 0");
  }
  return {.num_key_heads = num_heads,
          .num_value_heads = num_heads,
          .key_dim = dim,
          .value_dim = dim,
          .num_taps = inner.size("short_conv_kernel_size", config.size("linear_conv_kernel_dim", 4, kMaxTaps),
                                 kMaxTaps),
          .norm_epsilon = norm_epsilon,
          .has_sigmoid_gates = true,
          .least_log_decay = is_unbounded ? std::nullopt : std::optional<float>(bound)};
}

Value delta_attention(const Scope& scope, Value x, const DeltaAttentionSpec& spec) {
  const DeltaHeads own(scope, spec);
  const bool is_fused = spec.is_fused && !scope.contains("in_proj_qkv.weight");  // GGUF files have it apart
  const auto [projected, head_gates] = is_fused ? project_fused(own, x) : project_apart(own, x);
  const Matrix convolution = read_convolution(scope / "conv1d", spec.num_channels(), spec.num_taps);
  return own.join(scope.graph.apply(own.rule(convolution, scope, 1, "norm"), projected, head_gates),
                  {"out_proj", scope.graph.width(x)});
}

Value kimi_delta_attention(const Scope& scope, Value x, const DeltaAttentionSpec& spec) {
  GraphBuilder& graph = scope.graph;
  const DeltaHeads own(scope, spec);
  const Scope decay = scope.contains("forget_gate.A_log") ? scope / "forget_gate" : scope;
  const int width = spec.key_width();
  const auto through_low_rank = [&](const Scope& place, std::string_view down, std::string_view up) {
    return linear(place, linear(place, x, MatrixRole::gate, {{down, spec.key_dim}}), MatrixRole::gate,
                  {{up, width, false, own.heads * spec.key_dim}});
  };
  const Value projected =
      graph.concat({linear(scope, x, MatrixRole::attention_input,
                           {{"q_proj", width}, {"k_proj", width}, {"v_proj", width}}, own.channels()),
                    through_low_rank(scope, "g_a_proj", "g_b_proj")});
  const Value head_gates =
      graph.concat({linear(scope, x, MatrixRole::gate, {{"b_proj", spec.num_value_heads, false, own.heads}}),
                    through_low_rank(decay, "f_a_proj", "f_b_proj")});
  const op::GatedDelta rule = own.rule(kimi_convolution(scope, spec), decay, spec.key_dim, "o_norm");
  return own.join(graph.apply(rule, projected, head_gates), {"o_proj", graph.width(x)});
}

}  // namespace moraine
