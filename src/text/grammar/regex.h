#pragma once

#include <string_view>

#include "text/grammar/language.h"

namespace moraine::grammar {

// The texts that a regular expression matches as a whole.
Language whole_matches(std::string_view pattern, Budget& budget);

// The texts in which it matches somewhere, as JSON Schema's "pattern" has it.
Language texts_with_match(std::string_view pattern, Budget& budget);

}  // namespace moraine::grammar
