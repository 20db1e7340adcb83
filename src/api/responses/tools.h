#pragma once

#include <map>
#include <string>
#include <vector>

#include "api/translation/chat_request.h"
#include "api/translation/tool_roster.h"

namespace moraine::responses {

// A model knows only functions, in one list. This is what the client calls one of them.
struct ToolIdentity {
  enum class Kind {
    function,
    custom,    // it takes free text, which the model writes as the argument kCustomInput
    built_in,  // OpenAI defines it and the client runs it; a call is an item of the type NAME_call
  };

  std::string name;
  std::string name_space;  // empty if it is in none
  Kind kind = Kind::function;
};

inline constexpr const char* kCustomInput = "input";

struct Toolbox {
  std::map<std::string, ToolIdentity> by_function;
  Json declarations = Json::array();  // those of "tools" that were not skipped, as the client wrote them
};

// What the model calls the tool that a definition, a call or a choice names.
std::string function_name(const Fields& reference);

// Reads "tools".
ToolRoster declared_tools(const Fields& request);

// Returns what the model calls it, or each of a namespace.
std::vector<std::string> define_tool(const Fields& tool, ToolRoster& roster);

// Reads the "tools" of a configuration update.
void update_tools(const Fields& change, ToolRoster& roster);

// Gives the chat the roster's tools, and reads "tool_choice".
Toolbox offer_tools(const Fields& request, const ToolRoster& roster, ChatRequest& chat);

}  // namespace moraine::responses
