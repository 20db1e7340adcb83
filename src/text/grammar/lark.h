#pragma once

#include <string>
#include <string_view>

// The two syntaxes in which OpenAI's custom tools state their input, as patterns for JSON Schema.
namespace moraine::grammar {

// The texts that Lark derives from the rule `start`, however they are cut into terminals. A rule may refer to
// itself at either end of an alternative. Other recursion has no pattern, and is an Error.
std::string pattern_of_lark(std::string_view grammar);

// The texts that a regular expression of Rust's or Python's matches as a whole.
std::string pattern_of_regex(std::string_view regex);

}  // namespace moraine::grammar
