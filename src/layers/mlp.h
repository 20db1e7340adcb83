#pragma once

#include "checkpoint/config.h"
#include "layers/scope.h"

namespace moraine {

struct MlpNames {
  std::string_view gate, up, down;
};

inline constexpr MlpNames kProjectionNames = {"gate_proj", "up_proj", "down_proj"};
inline constexpr MlpNames kNumberedNames = {"w1", "w3", "w2"};

// The names that the checkpoint gives the projections in this scope.
MlpNames mlp_names(const Scope& scope);

// SwiGLU with its inputs clamped to the config's "swiglu_limit".
op::GatedActivation clamped_swiglu(const Config& config, double default_limit);

// down(activation(gate(x), up(x)))
Value mlp(const Scope& scope, Value x, int intermediate_size, bool has_bias = false,
          const op::GatedActivation& activation = {});

// transformers saves an MLP of no channels as empty matrices.
void accept_empty_mlp(const Scope& scope, int width);

}  // namespace moraine
