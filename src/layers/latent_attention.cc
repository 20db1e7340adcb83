#include "layers/latent_attention.h"

#include <fmt/core.h>

#include <cmath>

#include "checkpoint/float_forms.h"
#include "layers/cache_scales.h"
#include "layers/linear.h"
#include "layers/norm.h"
#include "layers/rope.h"

namespace moraine {
namespace {

constexpr int kMaxLatentHeads = 1024;

// What the queries are made of.
Value query_input(const Scope& scope, Value x, const LatentAttentionSpec& spec) {
  if (!spec.query_rank) return x;
  x = linear(scope, x, MatrixRole::attention_input, {{"q_a_proj", *spec.query_rank, spec.has_bias}});
  return norm(scope / "q_a_layernorm", x, {spec.norm_epsilon});
}

Value own_queries(const Scope& scope, Value input, const LatentAttentionSpec& spec, Range heads) {
  const int dim = spec.plain_dim + spec.rotary_dim;
  return linear(scope, input, MatrixRole::attention_input,
                {{spec.query_rank ? "q_b_proj" : "q_proj", spec.num_heads * dim, false, heads * dim}});
}

Value latent_and_key(const Scope& scope, Value x, const LatentAttentionSpec& spec) {
  return linear(scope, x, MatrixRole::attention_input,
                {{"kv_a_proj_with_mqa", spec.latent_rank + spec.rotary_dim, spec.has_bias}});
}

Vector rotary_key_bounds(const Scope& scope, Value x, const LatentAttentionSpec& spec) {
  const int dim = spec.latent_rank + spec.rotary_dim;
  const Matrix stored =
      scope.weights.matrix(scope.name("kv_a_proj_with_mqa"), {dim, scope.graph.width(x), spec.has_bias});
  return bounds_of(slice_outputs(stored, {spec.latent_rank, dim}), scope.graph.norm_that_made(x));
}

Value joined_heads(const Scope& scope, Value heads, const LatentAttentionSpec& spec, int width) {
  return row_parallel_linear(scope, heads,
                             scope.shard.split(spec.num_heads, "attention heads", spec.value_dim),
                             MatrixRole::attention_output, {"o_proj", width, spec.has_bias});
}

// GGUF files have the two halves of kv_b_proj just as they are multiplied by.
std::vector<MatrixId> take_expansion_halves(const Scope& scope, const LatentAttentionSpec& spec,
                                            Range heads) {
  std::vector<MatrixId> matrices;
  const auto add_heads = [&](std::string_view name, int outputs, int inputs) {
    const Matrix stored = scope.weights.matrix(scope.name(name), {spec.num_heads * outputs, inputs});
    const Matrix whole = with_float_inputs(scope.recipe({stored}, MatrixRole::latent_expansion).front());
    for (int head = heads.begin; head < heads.end; ++head) {
      matrices.push_back(add_head_matrix(scope, fmt::format("{}.{}", stored.name, head),
                                         slice_outputs(whole, Range{head, head + 1} * outputs)));
    }
  };
  add_heads("k_b_proj", spec.latent_rank, spec.plain_dim);
  add_heads("v_b_proj", spec.value_dim, spec.latent_rank);
  return matrices;
}

// kv_b_proj has each head's rows for keys, then for values. A bias on keys, which smoothing may have added,
// shifts all of a query's scores alike, and so is not missed.
std::vector<MatrixId> take_expansion_apart(const Scope& scope, const LatentAttentionSpec& spec, Range heads) {
  if (scope.contains("k_b_proj.weight") || scope.contains("v_b_proj.weight")) {
    return take_expansion_halves(scope, spec, heads);
  }
  const int dim = spec.plain_dim + spec.value_dim;
  const Matrix stored =
      scope.weights.matrix(scope.name("kv_b_proj"), {spec.num_heads * dim, spec.latent_rank});
  const Matrix whole = with_float_inputs(scope.recipe({stored}, MatrixRole::latent_expansion).front());
  std::vector<MatrixId> matrices(2 * static_cast<size_t>(heads.size()));
  for (int head = heads.begin; head < heads.end; ++head) {
    const auto add = [&](std::string_view part, Matrix matrix) {
      return add_head_matrix(scope, fmt::format("{}.{}.{}", stored.name, part, head), std::move(matrix));
    };
    matrices[head - heads.begin] =
        add("keys", transposed(slice_outputs(whole, Range{0, spec.plain_dim} + head * dim)));
    matrices[heads.size() + head - heads.begin] =
        add("values", slice_outputs(whole, Range{spec.plain_dim, dim} + head * dim));
  }
  return matrices;
}

CacheId add_latent_cache(const Scope& scope, Value x, const LatentAttentionSpec& spec,
                         const Norm& latent_norm) {
  const int dim = spec.latent_rank + spec.rotary_dim;
  const Vector key = rotary_key_bounds(scope, x, spec);
  const CacheQuantization scales = narrow_scales(joined_bounds(
      bounds_of(latent_norm), rotated_bounds(key, spec.rotary_dim, spec.rotary_dim, spec.interleaved)));
  return scope.graph.add_cache(
      {.num_heads = 1, .head_dim = dim, .latent_rank = spec.latent_rank, .narrow = {{scales, scales}}});
}

CacheId cache_latents_as_rows(const Scope& scope, Value x, std::optional<Value> angles,
                              const LatentAttentionSpec& spec) {
  GraphBuilder& graph = scope.graph;
  const Value both = latent_and_key(scope, x, spec);
  const BoundedRows latents =
      BoundedRows::normed(graph, graph.pick(both, {{0, spec.latent_rank}}),
                          read_norm(scope / "kv_a_layernorm", spec.latent_rank, {spec.norm_epsilon}));
  if (!angles) return cache_rows(graph, latents);
  const BoundedRows keys =
      BoundedRows{graph.pick(both, {{spec.latent_rank, graph.width(both)}}),
                  rotary_key_bounds(scope, x, spec)}
          .rotated(graph, {.head_dim = spec.rotary_dim, .interleaved = spec.interleaved}, *angles);
  return cache_rows(graph,
                    {graph.concat({latents.rows, keys.rows}), joined_bounds(latents.bounds, keys.bounds)});
}

// For each head, its query for the latents and then the rotary end of its own.
Value with_rotary_ends(GraphBuilder& graph, Value absorbed, Value queries, Value angles,
                       const LatentAttentionSpec& spec) {
  const int dim = spec.plain_dim + spec.rotary_dim;
  const Value rotated = graph.apply(op::Rotate{dim, spec.plain_dim, spec.interleaved}, queries, angles);
  std::vector<Range> columns;
  for (int head = 0; head < graph.width(queries) / dim; ++head) {
    columns.push_back(Range{head, head + 1} * spec.latent_rank);
    columns.push_back(Range{spec.plain_dim, dim} + graph.width(absorbed) + head * dim);
  }
  return graph.pick(graph.concat({absorbed, rotated}), std::move(columns));
}

}  // namespace

LatentAttentionSpec::LatentAttentionSpec(const Config& config, bool is_rotary)
    : num_heads(config.size("num_attention_heads")),
      latent_rank(config.size("kv_lora_rank", 512)),
      plain_dim(config.size("qk_nope_head_dim", 128)),
      rotary_dim(is_rotary ? config.size("qk_rope_head_dim", 64) : 0),
      value_dim(config.size("v_head_dim", 128)),
      scale(static_cast<float>(yarn_score_factor(config) / std::sqrt(plain_dim + rotary_dim))),
      has_bias(config.get("attention_bias", false)) {
  if (!config.is_null("q_lora_rank")) query_rank = config.size("q_lora_rank", 1536);
  if (!is_rotary && config.get("qk_rope_head_dim", 0) != 0) {
    config.reject("qk_rope_head_dim", "must be 0 in this family");
  }
  if (rotary_dim % 2 != 0) {
    config.reject("qk_rope_head_dim",
                  fmt::format("is {}, but rotary positions need an even size", rotary_dim));
  }
  const int64_t head_size = latent_rank + plain_dim + rotary_dim + value_dim;
  if (num_heads > kMaxLatentHeads || num_heads * head_size > 1 << 24) {
    config.reject("num_attention_heads",
                  fmt::format("is {}; the limits are {} heads, and 2^24 for all their sizes together",
                              num_heads, kMaxLatentHeads));
  }
}

Value latent_attention(const Scope& scope, Value x, Value rope_angles, const LatentAttentionSpec& spec) {
  GraphBuilder& graph = scope.graph;
  const Range heads = scope.shard.own(scope.shard.split(spec.num_heads, "attention heads"));
  const Norm latent_norm = read_norm(scope / "kv_a_layernorm", spec.latent_rank, {spec.norm_epsilon});
  const CacheId cache = add_latent_cache(scope, x, spec, latent_norm);
  op::MultiHeadLatentAttention attend{.write = {.cache = cache,
                                                .num_heads = heads.size(),
                                                .norm = latent_norm,
                                                .interleaved = spec.interleaved},
                                      .scale = spec.scale,
                                      .matrices = take_expansion_apart(scope, spec, heads)};

  const Value compressed = latent_and_key(scope, x, spec);
  const Value queries = own_queries(scope, query_input(scope, x, spec), spec, heads);
  return joined_heads(scope, graph.apply(std::move(attend), queries, compressed, rope_angles), spec,
                      graph.width(x));
}

Value sparse_latent_attention(const Scope& scope, Value x, std::optional<Value> rope_angles,
                              const LatentAttentionSpec& spec, LightningIndexers& indexers) {
  GraphBuilder& graph = scope.graph;
  const Range heads = scope.shard.own(scope.shard.split(spec.num_heads, "attention heads"));
  const std::vector<MatrixId> matrices = take_expansion_apart(scope, spec, heads);
  const auto first_value = matrices.begin() + heads.size();

  const CacheId cache = cache_latents_as_rows(scope, x, rope_angles, spec);
  const Value query_latent = query_input(scope, x, spec);
  const Value selection = indexers.select(scope / "indexer", x, query_latent, rope_angles);
  const Value queries = own_queries(scope, query_latent, spec, heads);
  Value absorbed = graph.apply(op::HeadLinear{{matrices.begin(), first_value}}, queries);
  if (rope_angles) absorbed = with_rotary_ends(graph, absorbed, queries, *rope_angles, spec);
  const Value latents = graph.apply(
      op::SparseAttention{{cache}, spec.latent_rank + spec.rotary_dim, {0, spec.latent_rank}, spec.scale},
      absorbed, selection);
  return joined_heads(scope, graph.apply(op::HeadLinear{{first_value, matrices.end()}}, latents), spec,
                      graph.width(x));
}

}  // namespace moraine
