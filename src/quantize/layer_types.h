#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/recipes/recipe.h"
#include "graph/graph.h"

namespace moraine {

// The ModelSlim types that are written.
enum class LayerType { floats, w8a8, w8a8_dynamic, w4a8_dynamic };

// As descriptions spell it: "W8A8_DYNAMIC".
std::string_view type_name(LayerType type);

// The role of each matrix, by its name.
using Roles = std::map<std::string, MatrixRole>;

// The inputs that share a 4-bit scale: 32, or 0 for all of them in a model whose sizes rule groups out.
int int4_group_size(const Graph& graph, const Roles& roles);

// The type of each of the graph's matrices, in a checkpoint that is `scheme` wherever it can be.
std::vector<LayerType> choose_types(const Graph& graph, const Roles& roles, LayerType scheme);

}  // namespace moraine
