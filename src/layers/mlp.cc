#include "layers/mlp.h"

#include "layers/linear.h"

namespace moraine {

Value mlp(const Scope& scope, Value x, int intermediate_size, bool has_bias) {
  const Value gate_up =
      linear(scope, x, MatrixRole::mlp_input,
             {{"gate_proj", intermediate_size, has_bias}, {"up_proj", intermediate_size, has_bias}});
  return linear(scope, scope.graph.silu_mul(gate_up), MatrixRole::mlp_output,
                {{"down_proj", scope.graph.width(x), has_bias}});
}

}  // namespace moraine
