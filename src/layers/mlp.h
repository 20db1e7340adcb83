#pragma once

#include "layers/scope.h"

namespace moraine {

// down(silu(gate(x)) * up(x))
Value mlp(const Scope& scope, Value x, int intermediate_size, bool has_bias = false);

// transformers saves an MLP of no channels as empty matrices.
void accept_empty_mlp(const Scope& scope, int width);

}  // namespace moraine
