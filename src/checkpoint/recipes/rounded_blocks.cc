#include "checkpoint/blocks/coded_rows.h"
#include "checkpoint/recipes/recipe.h"

namespace moraine {

Recipe with_rounded_blocks(Recipe recipe) {
  return [recipe = std::move(recipe)](std::vector<Matrix> parts, MatrixRole role) {
    parts = recipe(std::move(parts), role);
    for (Matrix& part : parts) {
      InputQuantization::Kind& kind = part.format.input.kind;
      if (role != MatrixRole::router && kind == InputQuantization::Kind::none &&
          coding_of(part.format, part.inputs)) {
        kind = InputQuantization::Kind::per_block;
      }
    }
    return parts;
  };
}

}  // namespace moraine
