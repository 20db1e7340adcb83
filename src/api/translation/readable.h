#pragma once

#include "base/json_fwd.h"

namespace moraine {

// A piece of a history that chats have no form for is shown to the model as JSON. This is that, without what
// is encrypted, encoded, or meant for its vendor's servers.
Json readable(const Json& piece);

}  // namespace moraine
