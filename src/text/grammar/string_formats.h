#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace moraine::grammar {

// A "pattern" that only strings of this "format" match, if the format is known. It may leave out rare
// spellings, such as a leap second.
std::optional<std::string> pattern_of_format(std::string_view format);

}  // namespace moraine::grammar
