#pragma once

#include <string>
#include <string_view>

namespace moraine::grammar {

// A "format", as two values for "pattern".
struct StringFormat {
  std::string usual;   // only its strings match this, though not the rare ones, such as a leap second
  std::string widest;  // all its strings match this, or it is empty
};

// Null if it is not known.
const StringFormat* string_format_named(std::string_view name);

}  // namespace moraine::grammar
