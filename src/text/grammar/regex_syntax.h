#pragma once

#include <limits>
#include <string_view>
#include <vector>

#include "text/grammar/language.h"

namespace moraine::grammar {

inline constexpr int kUnbounded = std::numeric_limits<int>::max();

struct Regex {
  enum class Kind { sequence, choice, chars, repeat, text_start, text_end, ahead, not_ahead, rule };

  Kind kind = Kind::sequence;
  std::vector<Regex> parts;
  CharSet chars;
  int min = 0;
  int max = 0;
  int rule = 0;  // its number in a RuleSet
};

// ECMAScript's syntax, which JSON Schema prescribes. The result is a choice of sequences. What is malformed,
// or has no automaton (a back-reference, for one), is an Error.
Regex parse_regex(std::string_view pattern, Budget& budget);

// The same, where (?&7) stands for the rule of that number.
Regex parse_rule_body(std::string_view pattern, Budget& budget);

}  // namespace moraine::grammar
