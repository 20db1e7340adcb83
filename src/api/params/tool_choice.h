#pragma once

#include <string>
#include <vector>

#include "api/fields.h"

namespace moraine {

// What "tools", "tool_choice" and "parallel_tool_calls" ask for together.
struct ToolChoice {
  struct Function {
    std::string name;
    std::string field;       // such as "tools[2].function"
    const Json* parameters;  // may be null
    bool is_strict;
  };

  std::vector<Function> functions;  // that may be called
  bool is_narrowed = false;         // to some of the tools, by name
  bool is_forced = false;
  bool allows_several = true;
};

ToolChoice read_tool_choice(const Fields& request);

}  // namespace moraine
