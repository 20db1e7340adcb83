#pragma once

#include <string_view>

#include "quantize/source_model.h"

namespace moraine {

// What a checkpoint is quantised as. The first four are the layer type of that name, wherever it can be.
enum class Scheme {
  floats,
  w8a8,
  w8a8_dynamic,
  w4a8_dynamic,
  w4a8_experts,  // four bits as vllm-ascend takes them: in routed experts alone, and without groups
};

// As descriptions spell it: "W8A8_DYNAMIC".
std::string_view type_name(LayerType type);

// What a description says of all its layers.
struct TypeSummary {
  LayerType type = LayerType::floats;
  int group_size = 0;  // of four bits
};

// Gives each layer its type. Throws an Error if the scheme does not suit the model.
TypeSummary choose_types(SourceModel& source, Scheme scheme);

}  // namespace moraine
