#include "layers/attention.h"

#include <fmt/core.h>

#include <cmath>
#include <tuple>

#include "layers/cache_scales.h"
#include "layers/linear.h"

namespace moraine {
namespace {

constexpr int kMaxHeads = 1024;
constexpr int kMaxHeadDim = 4096;

std::optional<CacheSpec::Scales> int8_scales(const Scope& scope, const AttentionSpec& spec, Range own) {
  const int width = spec.num_kv_heads * spec.head_dim;
  const auto keys = scope.weights.cache_quantization(scope.name("k_proj"), width);
  const auto values = scope.weights.cache_quantization(scope.name("v_proj"), width);
  if (keys && values) {
    return {{{slice(keys->scale, own), slice(keys->offset, own)},
             {slice(values->scale, own), slice(values->offset, own)}}};
  }
  if (keys || values) {
    scope.weights.report(
        fmt::format("{} has int8 cache scales for only one of k_proj and v_proj", scope.prefix));
  }
  return std::nullopt;
}

CacheId add_cache(const Scope& scope, Value x, Value angles, const AttentionSpec& spec,
                  const std::optional<Norm>& key_norm, Range own) {
  const int num_heads = own.size() / spec.head_dim;
  const auto bounds_of_projection = [&](std::string_view name) {
    const MatrixShape shape{spec.num_kv_heads * spec.head_dim, scope.graph.width(x), spec.has_qkv_bias};
    return bounds_of(slice_outputs(scope.weights.matrix(scope.name(name), shape), own),
                     scope.graph.norm_that_made(x));
  };
  const Vector keys = key_norm ? bounds_of(*key_norm, num_heads) : bounds_of_projection("k_proj");
  return scope.graph.add_cache(
      {.num_heads = num_heads,
       .head_dim = spec.head_dim,
       .int8 = int8_scales(scope, spec, own),
       .fp16 = {{fp16_scales(rotated_bounds(keys, spec.head_dim, scope.graph.width(angles))),
                 fp16_scales(bounds_of_projection("v_proj"))}},
       .window = spec.window});
}

// Each head's gates follow its queries. Returns queries, keys and values, and the gates.
std::pair<Value, Value> take_gates_out(GraphBuilder& graph, Value projected, int num_heads, int head_dim) {
  std::vector<Range> qkv;
  std::vector<Range> gates;
  for (int head = 0; head < num_heads; ++head) {
    qkv.push_back(Range{0, head_dim} + 2 * head * head_dim);
    gates.push_back(qkv.back() + head_dim);
  }
  qkv.push_back({gates.back().end, graph.width(projected)});
  return {graph.apply(op::PickColumns{std::move(qkv)}, projected),
          graph.apply(op::PickColumns{std::move(gates)}, projected)};
}

}  // namespace

AttentionSpec::AttentionSpec(const Config& config, std::optional<int> default_head_dim)
    : num_heads(config.size("num_attention_heads", std::nullopt, kMaxHeads)),
      num_kv_heads(config.size("num_key_value_heads", num_heads)),
      head_dim(config.size("head_dim", default_head_dim.value_or(config.size("hidden_size") / num_heads),
                           kMaxHeadDim)),
      scale(static_cast<float>(1 / std::sqrt(head_dim))),
      has_qkv_bias(config.get("attention_bias", false)),
      has_output_bias(has_qkv_bias) {
  if (num_heads % num_kv_heads != 0) {
    config.reject("num_key_value_heads",
                  fmt::format("is {}, which does not divide the {} heads", num_kv_heads, num_heads));
  }
}

bool has_layer_type(const Config& config, int layer, std::string_view type) {
  const auto types = config.get<std::vector<std::string>>("layer_types");
  if (layer >= std::ssize(types)) {
    config.reject("layer_types", fmt::format("has no entry for layer {}", layer));
  }
  if (types[layer] != "full_attention" && types[layer] != type) {
    config.reject("layer_types",
                  fmt::format("has \"{}\", which is neither full_attention nor {}", types[layer], type));
  }
  return types[layer] == type;
}

Value attention(const Scope& scope, Value x, Value rope_angles, const AttentionSpec& spec) {
  GraphBuilder& graph = scope.graph;
  const HeadSplit split = scope.shard.split_heads(spec.num_heads, spec.num_kv_heads, "attention heads");
  const Range own_heads = scope.shard.own(split.heads);
  const Range own_keys = scope.shard.own(split.key_heads) * spec.head_dim;
  const int query_size = spec.head_dim * (spec.has_output_gate ? 2 : 1);
  const int kv_width = spec.num_kv_heads * spec.head_dim;
  Value qkv = linear(scope, x, MatrixRole::attention_input,
                     {{"q_proj", spec.num_heads * query_size, spec.has_qkv_bias, own_heads * query_size},
                      {"k_proj", kv_width, spec.has_qkv_bias, own_keys},
                      {"v_proj", kv_width, spec.has_qkv_bias, own_keys}});
  std::optional<Value> gates;
  if (spec.has_output_gate) {
    std::tie(qkv, gates) = take_gates_out(graph, qkv, own_heads.size(), spec.head_dim);
  }

  op::RopeCache rope_cache;
  if (spec.head_norm) {
    rope_cache.query_norm = read_norm(scope / "q_norm", spec.head_dim, *spec.head_norm);
    rope_cache.key_norm = read_norm(scope / "k_norm", spec.head_dim, *spec.head_norm);
  }
  rope_cache.cache = add_cache(scope, x, rope_angles, spec, rope_cache.key_norm, own_keys);
  const Value queries = graph.apply(rope_cache, qkv, rope_angles);
  Value heads = graph.apply(op::Attention{rope_cache.cache, spec.scale}, queries);
  if (gates) heads = graph.apply(op::SigmoidMul{}, heads, *gates);
  return row_parallel_linear(scope, heads, in_columns(split.heads, spec.head_dim),
                             MatrixRole::attention_output, {"o_proj", graph.width(x), spec.has_output_bias});
}

}  // namespace moraine
