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

// Whatever rms_norm_eps says, in DeepSeek's code and in transformers.
constexpr float kLatentNormEpsilon = 1e-6F;

Value own_queries(const Scope& scope, Value x, const LatentAttentionSpec& spec, Range heads) {
  const int dim = spec.plain_dim + spec.rotary_dim;
  if (spec.query_rank) {
    x = linear(scope, x, MatrixRole::attention_input, {{"q_a_proj", *spec.query_rank, spec.has_bias}});
    x = norm(scope / "q_a_layernorm", x, {kLatentNormEpsilon});
  }
  return linear(scope, x, MatrixRole::attention_input,
                {{spec.query_rank ? "q_b_proj" : "q_proj", spec.num_heads * dim, false, heads * dim}});
}

// kv_b_proj has each head's rows for keys, then for values. A bias on keys, which smoothing may have added,
// shifts all of a query's scores alike, and so is not missed.
std::vector<MatrixId> take_expansion_apart(const Scope& scope, const LatentAttentionSpec& spec, Range heads) {
  const int dim = spec.plain_dim + spec.value_dim;
  const Matrix stored =
      scope.weights.matrix(scope.name("kv_b_proj"), {spec.num_heads * dim, spec.latent_rank});
  const Matrix whole = with_float_inputs(scope.recipe({stored}, MatrixRole::latent_expansion).front());
  std::vector<MatrixId> matrices(2 * static_cast<size_t>(heads.size()));
  for (int head = heads.begin; head < heads.end; ++head) {
    const auto add = [&](std::string_view part, Matrix matrix) {
      matrix.name = fmt::format("{}.{}.{}", stored.name, part, head);
      return scope.graph.add_matrix(std::move(matrix));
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
  const Matrix stored =
      scope.weights.matrix(scope.name("kv_a_proj_with_mqa"), {dim, scope.graph.width(x), spec.has_bias});
  const Vector key = bounds_of(slice_outputs(stored, {spec.latent_rank, dim}), scope.graph.norm_that_made(x));
  const CacheQuantization scales = fp16_scales(joined_bounds(
      bounds_of(latent_norm), rotated_bounds(key, spec.rotary_dim, spec.rotary_dim, spec.interleaved)));
  return scope.graph.add_cache(
      {.num_heads = 1, .head_dim = dim, .latent_rank = spec.latent_rank, .fp16 = {{scales, scales}}});
}

}  // namespace

LatentAttentionSpec::LatentAttentionSpec(const Config& config)
    : num_heads(config.size("num_attention_heads")),
      latent_rank(config.size("kv_lora_rank", 512)),
      plain_dim(config.size("qk_nope_head_dim", 128)),
      rotary_dim(config.size("qk_rope_head_dim", 64)),
      value_dim(config.size("v_head_dim", 128)),
      scale(static_cast<float>(yarn_score_factor(config) / std::sqrt(plain_dim + rotary_dim))),
      has_bias(config.get("attention_bias", false)) {
  if (!config.is_null("q_lora_rank")) query_rank = config.size("q_lora_rank", 1536);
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
  const int cached_dim = spec.latent_rank + spec.rotary_dim;
  const Norm latent_norm = read_norm(scope / "kv_a_layernorm", spec.latent_rank, {kLatentNormEpsilon});
  const CacheId cache = add_latent_cache(scope, x, spec, latent_norm);
  op::MultiHeadLatentAttention attend{.write = {.cache = cache,
                                                .num_heads = heads.size(),
                                                .norm = latent_norm,
                                                .interleaved = spec.interleaved},
                                      .scale = spec.scale,
                                      .matrices = take_expansion_apart(scope, spec, heads)};

  const Value compressed =
      linear(scope, x, MatrixRole::attention_input, {{"kv_a_proj_with_mqa", cached_dim, spec.has_bias}});
  const Value queries = own_queries(scope, x, spec, heads);
  return row_parallel_linear(scope, graph.apply(std::move(attend), queries, compressed, rope_angles),
                             scope.shard.split(spec.num_heads, "attention heads", spec.value_dim),
                             MatrixRole::attention_output, {"o_proj", graph.width(x), spec.has_bias});
}

}  // namespace moraine
