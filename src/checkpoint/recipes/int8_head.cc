#include "checkpoint/recipes/recipe.h"
#include "checkpoint/recipes/rotated.h"

namespace moraine {

Recipe with_int8_head(Recipe recipe) {
  return [recipe = std::move(recipe)](std::vector<Matrix> parts, MatrixRole role) {
    const bool is_rounded = is_head(role) && !parts[0].format.has_scales() && is_large(parts[0]);
    return is_rounded ? w8a8_dynamic(std::move(parts), role) : recipe(std::move(parts), role);
  };
}

}  // namespace moraine
