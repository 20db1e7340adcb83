#pragma once

#include <map>
#include <string>

#include "api/translation/chat_request.h"

namespace moraine::responses {

// A model knows only functions, in one list. This is what the client calls one of them.
struct ToolIdentity {
  std::string name;
  std::string name_space;  // empty if it is in none
  bool is_custom = false;  // it takes free text, which the model writes as the argument kCustomInput
};

inline constexpr const char* kCustomInput = "input";

struct Toolbox {
  std::map<std::string, ToolIdentity> by_function;
  Json declarations = Json::array();  // those that were not skipped, as the client wrote them
};

// What the model calls the tool that a call or a choice names.
std::string function_name(const Fields& reference);

// Reads "tools" and "tool_choice".
Toolbox read_tools(const Fields& request, ChatRequest& chat);

}  // namespace moraine::responses
