#pragma once

#include <optional>
#include <string_view>

#include "graph/builder.h"

namespace moraine {

// The function that transformers has by this name, or nothing if there is no op for it.
std::optional<Value> activate(GraphBuilder& graph, Value x, std::string_view name);

}  // namespace moraine
