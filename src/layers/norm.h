#pragma once

#include <optional>

#include "layers/scope.h"

namespace moraine {

// With a bias where the checkpoint has one, as asymmetric smoothing leaves behind.
Norm rms_norm(const Scope& scope, int width, float epsilon);

// The hidden state that runs through a decoder. Each addition waits for the next norm, to be fused with it.
class ResidualStream {
 public:
  ResidualStream(Value embeddings, float norm_epsilon) : state_(embeddings), norm_epsilon_(norm_epsilon) {}

  // Once between two norms.
  void operator+=(Value update) { update_ = update; }

  Value norm(const Scope& scope);

 private:
  Value state_;
  std::optional<Value> update_;
  float norm_epsilon_;
};

}  // namespace moraine
