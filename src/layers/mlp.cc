#include "layers/mlp.h"

#include <fmt/core.h>

#include "layers/linear.h"

namespace moraine {

MlpNames mlp_names(const Scope& scope) {
  return scope.stored_as({"down_proj", "gate_proj", "w2", "w1"}).starts_with('w') ? kNumberedNames
                                                                                  : kProjectionNames;
}

op::GatedActivation clamped_swiglu(const Config& config, double default_limit) {
  const double limit = config.get("swiglu_limit", default_limit);
  if (limit <= 0) config.reject("swiglu_limit", fmt::format("is {}, but must be above 0", limit));
  return {.limit = static_cast<float>(limit)};
}

Value mlp(const Scope& scope, Value x, int intermediate_size, bool has_bias,
          const op::GatedActivation& activation) {
  const MlpNames names = mlp_names(scope);
  const Split channels = scope.shard.split(intermediate_size, "channels in an MLP");
  const Range own = scope.shard.own(channels);
  const Value gate_up =
      linear(scope, x, MatrixRole::mlp_input,
             {{names.gate, intermediate_size, has_bias, own}, {names.up, intermediate_size, has_bias, own}});
  return row_parallel_linear(scope, activation.apply_to(scope.graph, gate_up), channels,
                             MatrixRole::mlp_output, {names.down, scope.graph.width(x), has_bias});
}

void accept_empty_mlp(const Scope& scope, int width) {
  if (!scope.contains("down_proj.weight")) return;
  scope.weights.matrix(scope.name("gate_proj"), {0, width});
  scope.weights.matrix(scope.name("up_proj"), {0, width});
  scope.weights.matrix(scope.name("down_proj"), {width, 0});
}

}  // namespace moraine
