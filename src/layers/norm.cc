#include "layers/norm.h"

namespace moraine {

Norm rms_norm(const Scope& scope, int width, float epsilon) {
  Norm norm{.gain = scope.weights.vector(scope.name("weight"), width), .epsilon = epsilon};
  if (scope.contains("bias")) norm.bias = scope.weights.vector(scope.name("bias"), width);
  return norm;
}

Value ResidualStream::norm(const Scope& scope) {
  Norm norm = rms_norm(scope, scope.graph.width(state_), norm_epsilon_);
  if (!update_) return scope.graph.norm(state_, std::move(norm));
  const auto [normed, sum] = scope.graph.add_norm(state_, *update_, std::move(norm));
  state_ = sum;
  update_.reset();
  return normed;
}

}  // namespace moraine
