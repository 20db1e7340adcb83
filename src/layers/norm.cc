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

Value norm(const Scope& scope, Value x, const NormSpec& spec) {
  return scope.graph.apply(op::AddNorm{read_norm(scope, scope.graph.width(x), spec)}, x);
}

Value group_norm(const Scope& scope, Value x, int group_size, const NormSpec& spec, bool has_own_gains) {
  const Norm norm = read_norm(scope, has_own_gains ? scope.graph.width(x) : group_size, spec);
  return scope.graph.apply(op::GroupNorm{norm, group_size}, x);
}

Norm norm_without_gain(int width, float epsilon) {
  return {.gain = {"ones", width, [width] { return std::vector<float>(width, 1); }}, .epsilon = epsilon};
}

Value ResidualStream::sum(GraphBuilder& graph) {
  if (update_) state_ = graph.apply(op::Add{}, state_, *update_);
  update_.reset();
  return state_;
}

Value ResidualStream::norm(const Scope& scope) {
  if (!update_) return moraine::norm(scope, state_, norm_);
  const std::vector<Value> normed_and_sum =
      scope.graph.append(op::AddNorm{read_norm(scope, scope.graph.width(state_), norm_)}, {state_, *update_});
  state_ = normed_and_sum[1];
  update_.reset();
  return normed_and_sum[0];
}

}  // namespace moraine
