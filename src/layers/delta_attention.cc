#include "layers/delta_attention.h"

#include <fmt/core.h>

#include "layers/linear.h"
#include "layers/norm.h"

namespace moraine {
namespace {

constexpr int kMaxDeltaHeads = 1024;
constexpr int kMaxDeltaHeadDim = 4096;
constexpr int kMaxTaps = 64;

// A convolution is stored as [channel][tap].
Vector taps_of(const Matrix& convolution, const std::vector<Range>& channels) {
  const Matrix own = select_outputs(convolution, channels);
  const auto read = [own] {
    const std::vector<float> stored = dequantize(own.read({0, own.outputs}), own.format, own.inputs);
    std::vector<float> taps(stored.size());
    for (size_t i = 0; i < stored.size(); ++i) {
      taps[i % own.inputs * own.outputs + i / own.inputs] = stored[i];
    }
    return taps;
  };
  return {own.name, own.outputs * own.inputs, read};
}

}  // namespace

DeltaAttentionSpec::DeltaAttentionSpec(const Config& config, float norm_epsilon)
    : num_key_heads(config.size("linear_num_key_heads", 16, kMaxDeltaHeads)),
      num_value_heads(config.size("linear_num_value_heads", 32, kMaxDeltaHeads)),
      key_dim(config.size("linear_key_head_dim", 128, kMaxDeltaHeadDim)),
      value_dim(config.size("linear_value_head_dim", 128, kMaxDeltaHeadDim)),
      num_taps(config.size("linear_conv_kernel_dim", 4, kMaxTaps)),
      norm_epsilon(norm_epsilon) {
  if (num_value_heads % num_key_heads != 0) {
    config.reject("linear_num_key_heads", fmt::format("is {}, which does not divide the {} value heads",
                                                      num_key_heads, num_value_heads));
  }
}

Value delta_attention(const Scope& scope, Value x, const DeltaAttentionSpec& spec) {
  const HeadSplit split =
      scope.shard.split_heads(spec.num_value_heads, spec.num_key_heads, "linear attention heads");
  const Range own_heads = scope.shard.own(split.heads);
  const Range own_keys = scope.shard.own(split.key_heads);
  const Range queries = own_keys * spec.key_dim;
  const Range keys = queries + spec.key_width();
  const Range values = own_heads * spec.value_dim + 2 * spec.key_width();

  const Value projected = linear(scope, x, MatrixRole::attention_input,
                                 {{"in_proj_qkv", spec.num_channels()}, {"in_proj_z", spec.value_width()}},
                                 {queries, keys, values, values + spec.value_width()});
  const Value head_gates = linear(scope, x, MatrixRole::gate,
                                  {{"in_proj_b", spec.num_value_heads, false, own_heads},
                                   {"in_proj_a", spec.num_value_heads, false, own_heads}});

  const auto for_own_heads = [&](std::string_view name) {
    return slice(scope.weights.vector(scope.name(name), spec.num_value_heads), own_heads);
  };
  const Matrix convolution =
      scope.weights.filters(scope.name("conv1d"), spec.num_channels(), {1, spec.num_taps}, false);
  const Value heads = scope.graph.apply(
      op::GatedDelta{
          .state = scope.graph.add_state({own_heads.size(), spec.key_dim, spec.value_dim, spec.num_taps}),
          .num_key_heads = own_keys.size(),
          .taps = taps_of(convolution, {queries, keys, values}),
          .log_rates = for_own_heads("A_log"),
          .step_biases = for_own_heads("dt_bias"),
          .norm = read_norm(scope / "norm", spec.value_dim, {spec.norm_epsilon})},
      projected, head_gates);
  return row_parallel_linear(scope, heads, in_columns(split.heads, spec.value_dim),
                             MatrixRole::attention_output, {"out_proj", scope.graph.width(x)});
}

}  // namespace moraine
