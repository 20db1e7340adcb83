#pragma once

#include <limits>
#include <string_view>
#include <vector>

#include "text/tokenizer/unicode.h"

namespace moraine::tokenization {

// A regular expression as a tree.
struct Syntax {
  enum class Kind {
    sequence,
    choice,
    chars,
    repeat,
    atomic,
    ahead,
    not_ahead,
    behind,
    not_behind,
    search_start,  // \G
  };

  static constexpr int kUnbounded = std::numeric_limits<int>::max();

  Kind kind = Kind::sequence;
  std::vector<Syntax> parts;  // a repeat has one; those of a lookaround or an atomic group are alternatives
  CharSet chars;
  int min = 1;
  int max = 1;
  bool is_lazy = false;
};

// Oniguruma's syntax, which the tokenizers library uses. A construct has the meaning that it has there, or is
// an Error that names it.
Syntax parse_pattern(std::string_view source);

// What matches just this text.
Syntax literal_syntax(std::string_view text);

}  // namespace moraine::tokenization
