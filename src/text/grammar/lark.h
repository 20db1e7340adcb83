#pragma once

#include <string_view>

#include "base/json_fwd.h"
#include "text/grammar/rule_set.h"

namespace moraine::grammar {

// The texts that Lark derives from the rule `start`, or else from the first, however they are cut into
// terminals.
RuleSet parse_lark(std::string_view grammar, Budget& budget);

// Schemas for a string in the two syntaxes in which OpenAI's custom tools state their input. The second is a
// regular expression of Rust's or Python's, which must match as a whole.
Json schema_of_lark(std::string_view grammar);
Json schema_of_regex(std::string_view regex);

}  // namespace moraine::grammar
