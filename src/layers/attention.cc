#include "layers/attention.h"

#include <fmt/core.h>

#include <cmath>

#include "layers/linear.h"
#include "layers/norm.h"

namespace moraine {
namespace {

CacheId add_cache(const Scope& scope, const AttentionSpec& spec) {
  CacheSpec cache{.num_heads = spec.num_kv_heads, .head_dim = spec.head_dim};
  const auto keys = scope.weights.cache_quantization(scope.name("k_proj"), cache.width());
  const auto values = scope.weights.cache_quantization(scope.name("v_proj"), cache.width());
  if (keys && values) {
    cache.int8 = {*keys, *values};
  } else if (keys || values) {
    scope.weights.report(
        fmt::format("{} has int8 cache scales for only one of k_proj and v_proj", scope.prefix));
  }
  return scope.graph.add_cache(std::move(cache));
}

}  // namespace

AttentionSpec::AttentionSpec(const Config& config, std::optional<int> default_head_dim)
    : num_heads(config.size("num_attention_heads")),
      num_kv_heads(config.size("num_key_value_heads", num_heads)),
      head_dim(config.size("head_dim", default_head_dim.value_or(config.size("hidden_size") / num_heads))),
      scale(static_cast<float>(1 / std::sqrt(head_dim))),
      has_qkv_bias(config.get("attention_bias", false)),
      has_output_bias(has_qkv_bias) {
  if (num_heads % num_kv_heads != 0) {
    config.reject("num_key_value_heads",
                  fmt::format("is {}, which does not divide the {} heads", num_kv_heads, num_heads));
  }
  if (head_dim == 0 || head_dim % 2 != 0) {
    config.reject("head_dim", fmt::format("comes to {}, but rotary positions need an even size", head_dim));
  }
  if (int64_t{num_heads} * head_dim > 1 << 24) {
    config.reject("num_attention_heads",
                  fmt::format("is {}, too many for heads of size {}", num_heads, head_dim));
  }
}

Value attention(const Scope& scope, Value x, Value rope_angles, const AttentionSpec& spec) {
  const int kv_width = spec.num_kv_heads * spec.head_dim;
  const Value qkv = linear(scope, x, MatrixRole::attention_input,
                           {{"q_proj", spec.num_heads * spec.head_dim, spec.has_qkv_bias},
                            {"k_proj", kv_width, spec.has_qkv_bias},
                            {"v_proj", kv_width, spec.has_qkv_bias}});
  op::RopeCache rope_cache{.cache = add_cache(scope, spec)};
  if (spec.head_norm_epsilon) {
    rope_cache.query_norm = rms_norm(scope / "q_norm", spec.head_dim, *spec.head_norm_epsilon);
    rope_cache.key_norm = rms_norm(scope / "k_norm", spec.head_dim, *spec.head_norm_epsilon);
  }
  const Value queries = scope.graph.rope_cache(qkv, rope_angles, rope_cache);
  const Value heads =
      scope.graph.attention(queries, {.cache = rope_cache.cache, .scale = spec.scale, .window = spec.window});
  return linear(scope, heads, MatrixRole::attention_output,
                {{"o_proj", scope.graph.width(x), spec.has_output_bias}});
}

}  // namespace moraine
