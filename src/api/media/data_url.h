#pragma once

#include <string>
#include <string_view>

namespace moraine {

// The bytes in "data:TYPE;base64,TEXT", whatever the type. The text may have whitespace, percent escapes,
// either alphabet, and no padding.
std::string read_data_url(std::string_view url);

std::string to_data_url(std::string_view bytes);

// "a%2Fb" gives "a/b".
std::string unescape_url(std::string_view text);

}  // namespace moraine
