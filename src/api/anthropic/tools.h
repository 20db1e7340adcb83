#pragma once

#include <set>
#include <string>

#include "api/translation/chat_request.h"
#include "api/translation/tool_roster.h"

namespace moraine::anthropic {

// The names of those in a request, such as "computer". The model calls their members by qualified names.
using Toolsets = std::set<std::string>;

// Returns its name.
std::string define_tool(const Fields& tool, ToolRoster& roster);

// Gives the chat the roster's tools, and reads "tool_choice".
Toolsets offer_tools(const Fields& request, const ToolRoster& roster, ChatRequest& chat);

}  // namespace moraine::anthropic
