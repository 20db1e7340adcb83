#pragma once

#include <string_view>

#include "base/json_fwd.h"

namespace moraine {

// The chat template of a family whose checkpoints have a program in Python in the place of one.
struct BuiltInTemplate {
  std::string_view model_type;    // also stands for those that go on with an underscore
  std::string_view architecture;  // how the names of its classes begin
  std::string_view source;
  std::string_view tool_call_parser;
  std::string_view caveat;  // for whoever serves it
};

// By config.json. Null for any other family.
const BuiltInTemplate* find_built_in_template(const Json& config);

}  // namespace moraine
