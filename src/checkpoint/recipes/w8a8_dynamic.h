#pragma once

#include "checkpoint/recipes/recipe.h"

namespace moraine {

std::vector<Matrix> w8a8_dynamic(std::vector<Matrix> parts, MatrixRole role);

}  // namespace moraine
