#include "checkpoint/recipes/recipe.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/floats.h"
#include "checkpoint/tensor.h"

namespace moraine {
namespace {

struct NamedRecipe {
  std::string_view name;
  std::vector<Matrix> (*apply)(std::vector<Matrix>, MatrixRole);
};

constexpr std::array kRecipes = {
    NamedRecipe{"w8a8-dynamic", w8a8_dynamic},
    NamedRecipe{"w4a8", w4a8},
};

template <typename T>
void narrow(Matrix& matrix, Element element, DType dtype) {
  matrix.read = [wide = matrix, dtype](Range range) {
    MatrixRows rows = wide.read(range);
    const std::vector<float> weights = dequantize(rows, wide.format, wide.inputs);
    rows.values.resize(weights.size() * sizeof(T));
    std::ranges::transform(weights, reinterpret_cast<T*>(rows.values.data()), [](float w) { return T(w); });
    if (!all_finite(rows.values, dtype)) {
      throw Error("{} has weights beyond the range of {}; leave out --dtype", wide.name, dtype_name(dtype));
    }
    return rows;
  };
  matrix.format.element = element;
  matrix.scheme = dtype_name(dtype);
}

}  // namespace

std::vector<Matrix> as_stored(std::vector<Matrix> parts, MatrixRole /*role*/) {
  std::vector<Matrix> joined;
  for (auto first = parts.begin(); first != parts.end();) {
    const auto end =
        std::find_if(first, parts.end(), [&](const Matrix& part) { return part.format != first->format; });
    joined.push_back(end - first == 1 ? *first : concatenate({first, end}));
    first = end;
  }
  return joined;
}

Recipe narrowed_to(Element element) {
  return [element](std::vector<Matrix> parts, MatrixRole role) {
    for (Matrix& part : parts) {
      if (part.format.element != Element::f32 || role == MatrixRole::router) continue;
      element == Element::bf16 ? narrow<BFloat16>(part, element, DType::bf16)
                               : narrow<Float16>(part, element, DType::f16);
    }
    return as_stored(std::move(parts), role);
  };
}

Recipe with_float_latent_heads(Recipe recipe) {
  return [recipe = std::move(recipe)](std::vector<Matrix> parts, MatrixRole role) {
    return role == MatrixRole::latent_head ? parts : recipe(std::move(parts), role);
  };
}

Recipe find_recipe(std::string_view name) {
  const auto* found = std::ranges::find(kRecipes, name, &NamedRecipe::name);
  return found == kRecipes.end() ? Recipe() : found->apply;
}

std::vector<std::string_view> recipe_names() {
  std::vector<std::string_view> names(kRecipes.size());
  std::ranges::transform(kRecipes, names.begin(), &NamedRecipe::name);
  return names;
}

}  // namespace moraine
