#pragma once

#include "api/translation/chat_request.h"
#include "api/translation/tool_roster.h"

namespace moraine::anthropic {

// Reads "system" and "messages", with the changes that those make to the tools and the effort.
void read_history(const Fields& request, ChatRequest& chat, ToolRoster& roster);

}  // namespace moraine::anthropic
