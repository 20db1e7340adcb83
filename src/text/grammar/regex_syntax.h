#pragma once

#include <limits>
#include <string_view>
#include <vector>

#include "text/grammar/language.h"

namespace moraine::grammar {

inline constexpr int kUnbounded = std::numeric_limits<int>::max();

struct Regex {
  enum class Kind { sequence, choice, chars, repeat, text_start, text_end, ahead, not_ahead };

  Kind kind = Kind::sequence;
  std::vector<Regex> parts;
  CharSet chars;
  int min = 0;
  int max = 0;
};

// ECMAScript's syntax, which JSON Schema prescribes. The result is a choice of sequences. What is malformed,
// or has no automaton (a back-reference, for one), is an Error.
Regex parse_regex(std::string_view pattern);

}  // namespace moraine::grammar
