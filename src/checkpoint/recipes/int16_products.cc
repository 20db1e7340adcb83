#include "checkpoint/int16_weights.h"
#include "checkpoint/recipes/recipe.h"

namespace moraine {
namespace {

bool has_16_bit_floats(const Matrix& matrix) {
  return matrix.format.element == Element::bf16 || matrix.format.element == Element::f16;
}

Matrix in_int16(const Matrix& source) {
  const auto read = [source](Range range) { return read_in_int16(source, range); };
  return {source.name, "W16A16", source.outputs, source.inputs, int16_format(), read};
}

}  // namespace

Recipe with_int16_encoder(Recipe recipe) {
  return [recipe = std::move(recipe)](std::vector<Matrix> parts, MatrixRole role) {
    parts = recipe(std::move(parts), role);
    for (Matrix& part : parts) {
      const bool is_float = has_16_bit_floats(part) || part.format.element == Element::f32;
      if ((role == MatrixRole::encoder && has_16_bit_floats(part)) ||
          (role == MatrixRole::text_encoder && is_float)) {
        part = in_int16(part);
      }
    }
    return parts;
  };
}

Recipe with_int16_inputs(Recipe recipe) {
  return [recipe = std::move(recipe)](std::vector<Matrix> parts, MatrixRole role) {
    parts = recipe(std::move(parts), role);
    // Experts share their input multipliers, which would not suit their down projections.
    const bool stays_as_it_is = role == MatrixRole::embedding || role == MatrixRole::expert_output;
    if (stays_float(role) || is_head(role) || stays_as_it_is) return parts;
    const MatrixFormat rounded = int16_format();
    for (Matrix& part : parts) {
      if (!has_16_bit_floats(part)) continue;
      part.input_multipliers = column_sizes(part);
      part.format.group_size = rounded.group_size;
      part.format.input.kind = rounded.input.kind;
    }
    return parts;
  };
}

}  // namespace moraine
