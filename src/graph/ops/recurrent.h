#pragma once

#include "graph/ops/op.h"

// Layers that keep a state of fixed size in place of a cache.
namespace moraine::op {

// [queries, keys, values, gates], [b, a] -> linear attention by the gated delta rule. Queries, keys and
// values go through a causal convolution and silu, and q and k are scaled to length 1. Then each value head
// does
//
//   S = S * exp(-rate * softplus(a + step_bias))
//   S = S + k (v - S'k)' * sigmoid(b)
//   y = norm(S'q / sqrt(key_dim)) * silu(gates)
//
// There is an `a` and a step bias for each head, or for each of its rows of S.
struct GatedDelta {
  static constexpr Traits kTraits{.name = "gated_delta", .needs_every_token = true};
  static constexpr float kLengthEpsilon = 1e-6F;  // added to the square of a length

  StateId state = 0;
  int num_key_heads = 1;  // neighbouring value heads share queries and keys
  Vector taps;            // [tap][queries, keys, values]; the last tap is for the token itself
  Vector log_rates;
  Vector step_biases;
  Norm norm;
  bool has_sigmoid_gates = false;        // in place of silu
  std::optional<float> least_log_decay;  // if set, S decays by exp(this * sigmoid(rate * (a + step_bias)))

  int decays_per_head() const { return step_biases.size / log_rates.size; }

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

}  // namespace moraine::op
