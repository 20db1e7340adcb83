#include "layers/attention.h"

#include <fmt/core.h>

#include <cmath>

#include "layers/linear.h"
#include "layers/norm.h"

namespace moraine {
namespace {

// In columns.
struct HeadSplit {
  Split queries;
  Split keys;
};

// A key/value head stays with its queries. If ranks outnumber such heads, several hold each and share those.
HeadSplit split_heads(const Shard& shard, const AttentionSpec& spec) {
  const int num_ranks = shard.layout.tensor;
  const int queries_per_key = spec.num_heads / spec.num_kv_heads;
  if (num_ranks <= spec.num_kv_heads) {
    return {shard.split(spec.num_kv_heads, "key/value heads", queries_per_key * spec.head_dim),
            shard.split(spec.num_kv_heads, "key/value heads", spec.head_dim)};
  }
  HeadSplit split{shard.split(spec.num_heads, "attention heads"), Split(num_ranks)};
  for (int head = 0; head < spec.num_kv_heads; ++head) {
    const Range ranks = share({0, num_ranks}, head, spec.num_kv_heads);
    const Range key{head, head + 1};
    for (int rank = ranks.begin; rank < ranks.end; ++rank) {
      split.queries[rank] = share(key * queries_per_key, rank - ranks.begin, ranks.size()) * spec.head_dim;
      split.keys[rank] = key * spec.head_dim;
    }
  }
  return split;
}

CacheId add_cache(const Scope& scope, const AttentionSpec& spec, Range own) {
  CacheSpec cache{.num_heads = own.size() / spec.head_dim, .head_dim = spec.head_dim};
  const int width = spec.num_kv_heads * spec.head_dim;
  const auto keys = scope.weights.cache_quantization(scope.name("k_proj"), width);
  const auto values = scope.weights.cache_quantization(scope.name("v_proj"), width);
  if (keys && values) {
    cache.int8 = {{slice(keys->scale, own), slice(keys->offset, own)},
                  {slice(values->scale, own), slice(values->offset, own)}};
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
  if (int64_t{num_heads} * head_dim > 1 << 24) {
    config.reject("num_attention_heads",
                  fmt::format("is {}, too many for heads of size {}", num_heads, head_dim));
  }
}

Value attention(const Scope& scope, Value x, Value rope_angles, const AttentionSpec& spec) {
  const int kv_width = spec.num_kv_heads * spec.head_dim;
  const HeadSplit split = split_heads(scope.shard, spec);
  const Range own_keys = scope.shard.own(split.keys);
  const Value qkv =
      linear(scope, x, MatrixRole::attention_input,
             {{"q_proj", spec.num_heads * spec.head_dim, spec.has_qkv_bias, scope.shard.own(split.queries)},
              {"k_proj", kv_width, spec.has_qkv_bias, own_keys},
              {"v_proj", kv_width, spec.has_qkv_bias, own_keys}});
  op::RopeCache rope_cache{.cache = add_cache(scope, spec, own_keys)};
  if (spec.head_norm_epsilon) {
    rope_cache.query_norm = rms_norm(scope / "q_norm", spec.head_dim, *spec.head_norm_epsilon);
    rope_cache.key_norm = rms_norm(scope / "k_norm", spec.head_dim, *spec.head_norm_epsilon);
  }
  const Value queries = scope.graph.rope_cache(qkv, rope_angles, rope_cache);
  const Value heads =
      scope.graph.attention(queries, {.cache = rope_cache.cache, .scale = spec.scale, .window = spec.window});
  return shared_linear(scope, gather(scope, heads, split.queries), MatrixRole::attention_output,
                       {"o_proj", scope.graph.width(x), spec.has_output_bias});
}

}  // namespace moraine
