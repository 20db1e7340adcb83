#pragma once

#include <span>
#include <string_view>

#include "api/translation/chat_request.h"
#include "api/translation/tool_roster.h"

namespace moraine::responses {

// What starts the "encrypted_content" of this server's compaction items. The rest is the summary, as it is.
inline constexpr std::string_view kSummaryMark = "moraine.summary.1:";

// Whether the answer is to be a compaction item.
bool asks_for_compaction(std::span<const Fields> items);

// Reads the items of a conversation, with the changes that they make to the tools and the settings.
void read_history(std::span<const Fields> items, ChatRequest& chat, ToolRoster& roster);

}  // namespace moraine::responses
