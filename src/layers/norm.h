#pragma once

#include <optional>

#include "checkpoint/config.h"
#include "layers/scope.h"

namespace moraine {

struct NormSpec {
  enum class Kind {
    rms,
    rms_from_one,  // its gain is 1 + weight
    layer,         // centred, and with a bias
  };

  static NormSpec rms(const Config& config, double default_epsilon = 1e-6) {
    return {static_cast<float>(config.get("rms_norm_eps", default_epsilon))};
  }

  float epsilon = 0;
  Kind kind = Kind::rms;
};

// Any kind has a bias where the checkpoint has one, as asymmetric smoothing leaves behind.
Norm read_norm(const Scope& scope, int width, const NormSpec& spec);
Value norm(const Scope& scope, Value x, const NormSpec& spec);

// Of each run of `group_size` columns, by a gain that is as wide as one run unless `has_own_gains`.
Value group_norm(const Scope& scope, Value x, int group_size, const NormSpec& spec,
                 bool has_own_gains = false);

Norm norm_without_gain(int width, float epsilon);

// The hidden state that runs through a decoder. Each addition waits for the next norm, to be fused with it.
class ResidualStream {
 public:
  ResidualStream(Value embeddings, const NormSpec& norm) : state_(embeddings), norm_(norm) {}

  // May be called only once between two norms.
  void operator+=(Value update) { update_ = update; }

  Value norm(const Scope& scope);

  // The hidden state with its pending addition, and without a norm.
  Value sum(GraphBuilder& graph);

 private:
  Value state_;
  std::optional<Value> update_;
  NormSpec norm_;
};

}  // namespace moraine
