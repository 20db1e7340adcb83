#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace moraine::jinja {

// How deep brackets and blocks may nest, and how long a chain such as a + b + c may be.
inline constexpr int kMaxNesting = 100;
inline constexpr int kMaxExpressionHeight = 500;

// A position among the tokens. A word is a name or a symbol.
class Cursor {
 public:
  explicit Cursor(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(size_t ahead = 0) const;
  const Token& next();
  bool is_at(TokenKind kind) const { return peek().kind == kind; }
  bool is_at(std::string_view word, size_t ahead = 0) const;
  bool is_at_any(std::initializer_list<std::string_view> words) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const Token& expect(TokenKind kind, std::string_view description);
  [[noreturn]] void fail_expecting(std::string_view description) const;

  // Whether a name occurs from `first`, an earlier result of peek(), up to here.
  bool has_passed(std::string_view name, const Token& first) const;

  // Around each recursion of a parser.
  void descend();
  void ascend() { --depth_; }

 private:
  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
};

Expression make_constant(Value value, int line);
Expression make_variable(std::string_view name, int line);

Expression parse_expression(Cursor& cursor);

// `a` or `a, b` with no brackets. Where a statement gives `if` a meaning, it has no place in an expression.
enum class InlineIf { allowed, excluded };
Expression parse_tuple(Cursor& cursor, InlineIf inline_if = InlineIf::allowed);

// `name(arguments)`, applied to `subject`.
Expression parse_filter(Cursor& cursor, Expression subject);

// What can be assigned to.
Expression parse_target(Cursor& cursor);

// `(a, b=1)`
std::vector<Expression> parse_parameters(Cursor& cursor);

}  // namespace moraine::jinja
