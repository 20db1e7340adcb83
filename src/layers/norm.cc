#include "layers/norm.h"

namespace moraine {

Norm read_norm(const Scope& scope, int width, const NormSpec& spec) {
  Norm norm{.gain = scope.weights.vector(scope.name("weight"), width),
            .epsilon = spec.epsilon,
            .centered = spec.kind == NormSpec::Kind::layer};
  if (norm.centered || scope.contains("bias")) norm.bias = scope.weights.vector(scope.name("bias"), width);
  if (spec.kind == NormSpec::Kind::rms_from_one) {
    norm.gain.read = [read = norm.gain.read] {
      std::vector<float> gain = read();
      for (float& weight : gain) weight += 1;
      return gain;
    };
  }
  return norm;
}

Value ResidualStream::sum(GraphBuilder& graph) {
  if (update_) state_ = graph.add(state_, *update_);
  update_.reset();
  return state_;
}

Value ResidualStream::norm(const Scope& scope) {
  Norm norm = read_norm(scope, scope.graph.width(state_), norm_);
  if (!update_) return scope.graph.norm(state_, std::move(norm));
  const auto [normed, sum] = scope.graph.add_norm(state_, *update_, std::move(norm));
  state_ = sum;
  update_.reset();
  return normed;
}

}  // namespace moraine
