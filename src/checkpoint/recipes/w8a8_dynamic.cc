#include "checkpoint/recipes/recipe.h"
#include "checkpoint/recipes/rotated.h"

namespace moraine {

// With eight bits, the rotation alone deals with outliers.
std::vector<Matrix> w8a8_dynamic(std::vector<Matrix> parts, MatrixRole role) {
  const bool is_exception = role == MatrixRole::latent_head || is_large_gate(parts[0], role);
  if ((!stays_float(role) && role != MatrixRole::embedding) || is_exception) {
    for (Matrix& part : parts) {
      if (is_worth_rounding(part)) part = rotate_and_round(part, Element::int8);
    }
  }
  return as_stored(std::move(parts), role);
}

}  // namespace moraine
