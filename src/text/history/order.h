#pragma once

#include "text/chat_dialect.h"

namespace moraine::history {

// Moves, joins and divides messages, each of which is in the dialect already, until the template takes their
// order and their roles.
Json arrange(Json messages, const ChatDialect& dialect);

}  // namespace moraine::history
