#pragma once

#include <string_view>

#include "quantize/source_model.h"

namespace moraine {

// As descriptions spell it: "W8A8_DYNAMIC".
std::string_view type_name(LayerType type);

// The inputs that share a 4-bit scale: 32, or 0 for all of them in a model whose sizes rule groups out.
int int4_group_size(SourceModel& source);

// Gives each layer its type, for a checkpoint that is `scheme` wherever it can be.
void choose_types(SourceModel& source, LayerType scheme);

}  // namespace moraine
