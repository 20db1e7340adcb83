#pragma once

#include "api/translation/chat_request.h"

namespace moraine::anthropic {

// Reads "context_management", once the history is in the chat.
void read_context_edits(const Fields& request, ChatRequest& chat);

}  // namespace moraine::anthropic
