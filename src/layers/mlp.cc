#include "layers/mlp.h"

#include "layers/linear.h"

namespace moraine {

Value mlp(const Scope& scope, Value x, int intermediate_size, bool has_bias) {
  const Split channels = scope.shard.split(intermediate_size, "channels in an MLP");
  const Range own = scope.shard.own(channels);
  const Value gate_up = linear(
      scope, x, MatrixRole::mlp_input,
      {{"gate_proj", intermediate_size, has_bias, own}, {"up_proj", intermediate_size, has_bias, own}});
  return row_parallel_linear(scope, scope.graph.apply(op::SiluMul{}, gate_up), channels,
                             MatrixRole::mlp_output, {"down_proj", scope.graph.width(x), has_bias});
}

void accept_empty_mlp(const Scope& scope, int width) {
  if (!scope.contains("down_proj.weight")) return;
  scope.weights.matrix(scope.name("gate_proj"), {0, width});
  scope.weights.matrix(scope.name("up_proj"), {0, width});
  scope.weights.matrix(scope.name("down_proj"), {width, 0});
}

}  // namespace moraine
