#pragma once

#include <ctime>
#include <string>

#include "text/jinja/syntax.h"

namespace moraine::jinja {

// Runs a parsed template under the thread's Budget. An Error gives the line that caused it.
std::string interpret(const Body& body, const Dict& variables, std::time_t now);

}  // namespace moraine::jinja
