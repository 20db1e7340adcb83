#pragma once

#include <string>
#include <string_view>

#include "text/jinja/value.h"

namespace moraine::jinja {

// Python's `format % values` and `format.format(arguments)`.
std::string percent_format(std::string_view format, const Value& values);
std::string brace_format(std::string_view format, const Arguments& arguments);

}  // namespace moraine::jinja
