#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace moraine::jinja {

// A mistake or an unsupported tag is an Error that gives its line.
Body parse(std::string_view source);

}  // namespace moraine::jinja
