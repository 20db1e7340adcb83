#pragma once

#include <string>
#include <string_view>

#include "api/fields.h"

namespace moraine {

// Vendors define some tools that the client runs, and send no schema for them, as their own models know them.
struct ClientTool {
  std::string_view name;
  std::string_view description;
  std::string_view signature;
  bool is_on_by_default = true;  // in a set of tools
};

// What a description says of the screen, if the tool has a size in these two fields.
std::string describe_screen(const Fields& tool, std::string_view width_key, std::string_view height_key);

// The schema of parameters that are written like "path mode:read|write lines?:integer[] at:{x y}".
// A parameter with no type is a string, one with "?" may be left out, and {} is any object.
Json parameters_of_signature(std::string_view signature);

}  // namespace moraine
