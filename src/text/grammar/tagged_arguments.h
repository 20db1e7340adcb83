#pragma once

#include <string_view>

#include "text/grammar/json_rules.h"
#include "text/output/arguments.h"
#include "text/output/formats.h"

namespace moraine::grammar {

// A rule for a call's arguments in a format that has tags around each value, and no quotes around a string.
// It writes only what CallScanner reads back as a valid value, given the `tools`.
Node tagged_arguments(JsonRules& json, ScalarRules& scalars, const ToolFormat& format,
                      const DeclaredTools& tools, std::string_view tool, const Json& parameters);

}  // namespace moraine::grammar
