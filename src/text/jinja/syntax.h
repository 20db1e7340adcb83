#pragma once

#include <string>
#include <vector>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

// The tree that the parser builds and the interpreter walks. It never changes, so threads share it.
namespace moraine::jinja {

// Each comment lists the operands.
enum class ExpressionKind {
  constant,
  variable,
  list,         // items
  tuple,        // items
  dict,         // key, value, key, value, ...
  attribute,    // owner
  item,         // owner, key
  slice,        // sequence, start, stop, step
  call,         // callee, arguments
  filter,       // subject, arguments
  test,         // subject, arguments
  keyword,      // value; only as an argument
  spread,       // the list after * or the dict after **; only as an argument
  negation,     // number
  logical_not,  // condition
  logical_and,  // left, right
  logical_or,   // left, right
  binary,       // left, right
  comparison,   // a, then for each further term of a < b < c a binary that lacks its left
  conditional,  // condition, if true, if false
};

struct Expression {
  ExpressionKind kind = ExpressionKind::constant;
  int line = 0;
  Value value;  // a constant, or the name of a variable, attribute, filter, test or keyword, or a spread's
                // stars
  std::vector<Expression> operands;
  BinaryOperator apply = nullptr;
  int height = 1;
};

// In a block's filters, the variable that stands for what the block printed.
inline constexpr std::string_view kBlockText = "<block>";

// Each comment lists the expressions, then the bodies. A target is a variable, a tuple of targets, or an
// attribute of a namespace.
enum class StatementKind {
  print,         // value
  branch,        // conditions; a body for each, and perhaps one for else
  loop,          // target, items, filter; body, else
  set,           // target, value
  set_block,     // target, filters; body
  filter_block,  // filters; body
  with,          // target, value, target, value, ...; body
  macro,         // the variable that names it; body
  call_block,    // call; body
  loop_break,
  loop_continue,
};

struct Statement;
using Body = std::vector<Statement>;

struct Statement {
  StatementKind kind;
  int line = 0;
  std::vector<Expression> expressions;
  std::vector<Body> bodies;

  bool is_recursive = false;  // for a loop

  // For a macro or a call block. A parameter is a variable, or a keyword with its default.
  std::vector<Expression> parameters;
  bool takes_varargs = false;
  bool takes_kwargs = false;
};

}  // namespace moraine::jinja
