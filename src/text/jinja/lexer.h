#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace moraine::jinja {

enum class TokenKind {
  text,
  print_begin,  // {{
  print_end,
  block_begin,  // {%
  block_end,
  name,
  symbol,
  string,   // with its escapes resolved
  integer,  // without underscores
  floating,
  end,
};

struct Token {
  TokenKind kind;
  std::string text;
  int line;
};

// Applies trim_blocks, lstrip_blocks and the - and + signs, and resolves comments and raw blocks.
// The last token is an `end`.
std::vector<Token> tokenize(std::string_view source);

[[noreturn]] void fail_at(int line, std::string_view message);

}  // namespace moraine::jinja
