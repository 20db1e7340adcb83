#pragma once

#include "layers/scope.h"

namespace moraine {

// down(silu(gate(x)) * up(x))
Value mlp(const Scope& scope, Value x, int intermediate_size, bool has_bias = false);

}  // namespace moraine
