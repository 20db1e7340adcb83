#include "layers/compressed_attention.h"

#include <fmt/core.h>

#include <cmath>

#include "checkpoint/float_forms.h"
#include "layers/linear.h"

// Where there are two names, the first is DeepSeek's and the second is transformers'.
namespace moraine {
namespace {

constexpr int kMaxCompressedHeads = 1024;
constexpr int kMaxCompressedHeadDim = 4096;

op::Rotate rotation_of_end(const GraphBuilder& graph, int head_dim, Value angles) {
  return {head_dim, head_dim - graph.width(angles), /*interleaved=*/true};
}

// The projections stay float: DeepSeek computes them in fp32.
BoundedRows compressed_rows(const Scope& scope, Value x, int dim, const Compression& compression,
                            const NormSpec& norm) {
  GraphBuilder& graph = scope.graph;
  const int width = compression.is_sparse ? 2 * dim : dim;
  const Value values_and_gates = linear(
      scope, x, MatrixRole::gate,
      {{scope.stored_as({"wkv", "kv_proj"}), width}, {scope.stored_as({"wgate", "gate_proj"}), width}});
  const Matrix bias =
      scope.weights.bare_matrix(scope.either({"ape", "position_bias"}).prefix, {compression.ratio, width});
  const Value means = pooled_rows(graph, values_and_gates, compression.ratio, bias, compression.is_sparse);
  return BoundedRows::normed(graph, means, read_norm(scope.either({"norm", "kv_norm"}), dim, norm))
      .rotated(graph, rotation_of_end(graph, dim, compression.pool_angles), compression.pool_angles);
}

Value select_compressed_rows(const Scope& scope, Value x, Value query_latent, Value angles,
                             const CompressedAttentionSpec& spec, const Compression& compression) {
  GraphBuilder& graph = scope.graph;
  IndexerSpec indexer = spec.indexer;
  indexer.compress_ratio = compression.ratio;
  const BoundedRows keys = compressed_rows(scope.either({"indexer.compressor", "compressor.indexer"}), x,
                                           indexer.head_dim, compression, spec.norm);
  const Value weights =
      linear(scope, x, MatrixRole::gate,
             {{scope.stored_as({"indexer.weights_proj", "compressor.indexer.scorer.weights_proj"}),
               indexer.num_heads}});
  const Value queries = linear(scope, query_latent, MatrixRole::attention_input,
                               {{scope.stored_as({"indexer.wq_b", "compressor.indexer.q_b_proj"}),
                                 indexer.num_heads * indexer.head_dim}});
  return select_keys(graph, keys,
                     graph.apply(rotation_of_end(graph, indexer.head_dim, angles), queries, angles), weights,
                     indexer);
}

// Ranks take whole groups of heads, if there are enough of those.
Split split_of_heads(const Shard& shard, const CompressedAttentionSpec& spec) {
  if (spec.num_groups < shard.layout.tensor) return shard.split(spec.num_heads, "attention heads");
  return shard.split(spec.num_groups, "groups of attention heads", spec.num_heads / spec.num_groups);
}

Value project_groups(const Scope& scope, Value heads, Range groups, const CompressedAttentionSpec& spec) {
  const MatrixShape shape{spec.num_groups * spec.output_rank,
                          spec.num_heads / spec.num_groups * spec.head_dim};
  const Matrix stored = scope.weights.matrix(scope.either({"wo_a", "o_a_proj"}).prefix, shape);
  const Matrix whole = with_float_inputs(scope.recipe({stored}, MatrixRole::latent_expansion).front());
  op::HeadLinear each;
  for (int group = groups.begin; group < groups.end; ++group) {
    each.matrices.push_back(
        add_head_matrix(scope, fmt::format("{}.{}", stored.name, group),
                        slice_outputs(whole, Range{group, group + 1} * spec.output_rank)));
  }
  return scope.graph.apply(std::move(each), heads);
}

Value join_groups(const Scope& scope, Value heads, const CompressedAttentionSpec& spec, int width) {
  constexpr MatrixRole kRole = MatrixRole::attention_output;
  const Projection output{scope.stored_as({"wo_b", "o_b_proj"}), width};
  if (spec.num_groups < scope.shard.layout.tensor) {
    const Value all =
        op::gather_columns(scope.graph, heads, in_columns(split_of_heads(scope.shard, spec), spec.head_dim));
    return column_parallel_linear(scope, project_groups(scope, all, {0, spec.num_groups}, spec), kRole,
                                  output);
  }
  const Split groups = scope.shard.split(spec.num_groups, "groups of attention heads");
  return row_parallel_linear(scope, project_groups(scope, heads, scope.shard.own(groups), spec),
                             in_columns(groups, spec.output_rank), kRole, output);
}

}  // namespace

CompressedAttentionSpec::CompressedAttentionSpec(const Config& config)
    : num_heads(config.size("num_attention_heads", 64, kMaxCompressedHeads)),
      head_dim(config.size("head_dim", 512, kMaxCompressedHeadDim)),
      query_rank(config.size("q_lora_rank", 1024)),
      num_groups(config.size("o_groups", 8, kMaxCompressedHeads)),
      output_rank(config.size("o_lora_rank", 1024, (1 << 24) / num_groups)),
      window(config.size("sliding_window", 128)),
      norm(NormSpec::rms(config)),
      indexer(IndexerSpec::of_deepseek(config, 64, 512)) {
  if (config.get("num_key_value_heads", 1) != 1) {
    config.reject("num_key_value_heads", "must be 1 in this family");
  }
  if (num_heads % num_groups != 0) {
    config.reject("o_groups",
                  fmt::format("is {}, which does not divide the {} heads", num_groups, num_heads));
  }
}

Value compressed_attention(const Scope& scope, Value x, Value rope_angles,
                           const CompressedAttentionSpec& spec,
                           const std::optional<Compression>& compression) {
  GraphBuilder& graph = scope.graph;
  const int dim = spec.head_dim;
  const Range heads = scope.shard.own(split_of_heads(scope.shard, spec));
  op::Rotate rotation = rotation_of_end(graph, dim, rope_angles);

  const Value latents = linear(
      scope, x, MatrixRole::attention_input,
      {{scope.stored_as({"wq_a", "q_a_proj"}), spec.query_rank}, {scope.stored_as({"wkv", "kv_proj"}), dim}});
  const BoundedRows rows = BoundedRows::normed(graph, graph.pick(latents, {Range{0, dim} + spec.query_rank}),
                                               read_norm(scope.either({"kv_norm", "norm"}), dim, spec.norm));
  op::SparseAttention attend{
      .caches = {cache_rows(graph, rows.rotated(graph, rotation, rope_angles), {.window = spec.window})},
      .key_dim = dim,
      .value_columns = {0, dim},
      .scale = static_cast<float>(1 / std::sqrt(dim)),
      .sinks =
          slice(scope.weights.vector(scope.either({"attn_sink", "sinks"}).prefix, spec.num_heads), heads)};

  const Value query_latent =
      norm(scope.either({"q_norm", "q_a_norm"}), graph.pick(latents, {{0, spec.query_rank}}), spec.norm);
  Value queries = linear(scope, query_latent, MatrixRole::attention_input,
                         {{scope.stored_as({"wq_b", "q_b_proj"}), spec.num_heads * dim, false, heads * dim}});
  queries = graph.apply(op::GroupNorm{norm_without_gain(dim, spec.norm.epsilon), dim}, queries);
  std::vector<Value> inputs = {graph.apply(rotation, queries, rope_angles)};
  if (compression) {
    attend.caches.push_back(cache_rows(graph,
                                       compressed_rows(scope / "compressor", x, dim, *compression, spec.norm),
                                       {.compress_ratio = compression->ratio}));
    if (compression->is_sparse) {
      inputs.push_back(select_compressed_rows(scope, x, query_latent, rope_angles, spec, *compression));
    }
  }
  const Value outputs = graph.append(std::move(attend), std::move(inputs))[0];

  // Values were rotated too, so turning their sum back leaves positions relative.
  rotation.backwards = true;
  return join_groups(scope, graph.apply(rotation, outputs, rope_angles), spec, graph.width(x));
}

}  // namespace moraine
