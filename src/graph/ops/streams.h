#pragma once

#include "graph/ops/op.h"

// Hyper-connections, in which a row holds several residual streams side by side.
namespace moraine::op {

// streams, and perhaps weights -> for every `count` weights, the streams' sum by those; or their plain sum
struct MixStreams {
  static constexpr Traits kTraits{"mix_streams"};
  int count = 1;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// keys, queries -> for each stream sigmoid(sign(s) sqrt|s|), where s = key . query / sqrt(width)
struct MatchStreams {
  static constexpr Traits kTraits{"match_streams"};
  static constexpr float kLeastMagnitude = 1e-6F;  // of an s that is not zero
  int count = 1;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// [pre, post, mix] -> the weights of MixStreams with which a layer reads the streams, with which its output
// is added to each, and that make the new streams of the old. With z = logit * scale + bias:
//
//   pre   sigmoid(z) + epsilon
//   post  2 sigmoid(z)
//   mix   softmax(z) + epsilon, as [old][new], and then made doubly stochastic by Sinkhorn's iteration
//
// With one scale, there is only the first.
struct StreamWeights {
  static constexpr Traits kTraits{"stream_weights"};
  int count = 1;
  Vector scales;
  Vector biases;
  float epsilon = 0;  // is also added to every divisor of the iteration
  int num_iterations = 1;

  bool only_reads() const { return scales.size == 1; }

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

}  // namespace moraine::op
