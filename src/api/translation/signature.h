#pragma once

#include <string_view>

#include "base/json_fwd.h"

namespace moraine {

// Vendors define some tools that the client runs, and send no schema for them, as their own models know them.
// This gives the schema of parameters that are written like "path mode:read|write lines?:integer[] at:{x y}".
// A parameter with no type is a string, one with "?" may be left out, and {} is any object.
Json parameters_of_signature(std::string_view signature);

}  // namespace moraine
