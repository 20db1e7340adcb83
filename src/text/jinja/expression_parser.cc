#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace moraine::jinja {

const Token& Cursor::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& Cursor::next() {
  const Token& token = peek();
  ++position_;
  return token;
}

bool Cursor::is_at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == TokenKind::name || token.kind == TokenKind::symbol) && token.text == word;
}

bool Cursor::is_at_any(std::initializer_list<std::string_view> words) const {
  return std::ranges::any_of(words, [&](std::string_view word) { return is_at(word); });
}

bool Cursor::accept(std::string_view word) {
  if (!is_at(word)) return false;
  next();
  return true;
}

void Cursor::expect(std::string_view word) {
  if (!accept(word)) fail_expecting(fmt::format("'{}'", word));
}

const Token& Cursor::expect(TokenKind kind, std::string_view description) {
  if (!is_at(kind)) fail_expecting(description);
  return next();
}

void Cursor::fail_expecting(std::string_view description) const {
  const std::string found = is_at(TokenKind::end) ? peek().text : fmt::format("'{:.40}'", peek().text);
  fail_at(peek().line, fmt::format("expected {}, not {}", description, found));
}

bool Cursor::has_passed(std::string_view name, const Token& first) const {
  return std::any_of(&first, &peek(),
                     [&](const Token& token) { return token.kind == TokenKind::name && token.text == name; });
}

void Cursor::descend() {
  if (++depth_ > kMaxNesting) {
    fail_at(peek().line, fmt::format("this nests deeper than {} levels", kMaxNesting));
  }
}

namespace {

using enum ExpressionKind;

void add_operand(Expression& parent, Expression&& operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxExpressionHeight) {
    fail_at(parent.line, fmt::format("this expression chains more than {} operations", kMaxExpressionHeight));
  }
  parent.operands.push_back(std::move(operand));
}

template <typename... Operands>
Expression node(ExpressionKind kind, int line, Operands&&... operands) {
  Expression expression{.kind = kind, .line = line};
  (add_operand(expression, std::forward<Operands>(operands)), ...);
  return expression;
}

Expression named(ExpressionKind kind, const Token& name, Expression&& operand) {
  Expression expression = node(kind, name.line, std::move(operand));
  expression.value = Value::string(name.text);
  return expression;
}

Expression operation(std::string_view symbol, int line, Expression&& left, Expression&& right) {
  Expression expression = node(binary, line, std::move(left), std::move(right));
  expression.apply = find_operator(symbol);
  return expression;
}

// Items with commas between them and perhaps after them, up to and including `closer`.
template <typename ParseItem>
void parse_items(Cursor& cursor, std::string_view closer, const ParseItem& parse_item) {
  while (!cursor.accept(closer)) {
    parse_item();
    if (!cursor.accept(",")) return cursor.expect(closer);
  }
}

// One item, or a tuple if a comma follows it.
Expression parse_commas(Cursor& cursor, Expression (*parse_item)(Cursor&)) {
  Expression first = parse_item(cursor);
  if (!cursor.is_at(",")) return first;
  Expression items = node(tuple, cursor.peek().line, std::move(first));
  while (cursor.accept(",")) {
    if (cursor.is_at(TokenKind::print_end) || cursor.is_at(TokenKind::block_end) ||
        cursor.is_at_any({")", "in"})) {
      break;
    }
    add_operand(items, parse_item(cursor));
  }
  return items;
}

Expression parse_number(const Token& token) {
  const char* begin = token.text.data();
  const char* end = begin + token.text.size();
  std::from_chars_result result{};
  Value value;
  if (token.kind == TokenKind::floating) {
    double number = 0;
    result = std::from_chars(begin, end, number);
    value = Value::floating(number);
  } else {
    constexpr std::array kBases = {2, 8, 16};
    const size_t prefix = std::string_view("bBoOxX").find(token.text[1]);
    const bool has_prefix = prefix != std::string_view::npos;
    uint64_t number = 0;
    result = std::from_chars(begin + (has_prefix ? 2 : 0), end, number, has_prefix ? kBases[prefix / 2] : 10);
    value = Value::integer(number);
  }
  if (result.ec != std::errc() || result.ptr != end) {
    fail_at(token.line, fmt::format("the number {:.40} is not supported", token.text));
  }
  return make_constant(value, token.line);
}

Expression parse_name(const Token& token) {
  if (token.text == "true" || token.text == "True") return make_constant(Value::boolean(true), token.line);
  if (token.text == "false" || token.text == "False") return make_constant(Value::boolean(false), token.line);
  if (token.text == "none" || token.text == "None") return make_constant(Value::none(), token.line);
  return make_variable(token.text, token.line);
}

Expression parse_primary(Cursor& cursor) {
  const int line = cursor.peek().line;
  if (cursor.is_at(TokenKind::name)) return parse_name(cursor.next());
  if (cursor.is_at(TokenKind::integer) || cursor.is_at(TokenKind::floating)) {
    return parse_number(cursor.next());
  }
  if (cursor.is_at(TokenKind::string)) {
    std::string text;
    while (cursor.is_at(TokenKind::string)) text += cursor.next().text;
    return make_constant(Value::string(text), line);
  }
  if (cursor.accept("(")) {
    Expression inner = cursor.is_at(")") ? node(tuple, line) : parse_tuple(cursor);
    cursor.expect(")");
    return inner;
  }
  if (cursor.accept("[")) {
    Expression items = node(list, line);
    parse_items(cursor, "]", [&] { add_operand(items, parse_expression(cursor)); });
    return items;
  }
  if (!cursor.accept("{")) cursor.fail_expecting("an expression");
  Expression entries = node(dict, line);
  parse_items(cursor, "}", [&] {
    add_operand(entries, parse_expression(cursor));
    cursor.expect(":");
    add_operand(entries, parse_expression(cursor));
  });
  return entries;
}

Expression parse_argument(Cursor& cursor) {
  const bool is_keyword = cursor.is_at(TokenKind::name) && cursor.is_at("=", 1);
  if (!is_keyword && !cursor.is_at_any({"*", "**"})) return parse_expression(cursor);
  const Token& name = cursor.next();
  if (is_keyword) cursor.next();
  return named(is_keyword ? keyword : spread, name, parse_expression(cursor));
}

// Adds `(arguments)`, if they follow, to a call, a filter or a test.
Expression with_arguments(Cursor& cursor, Expression target) {
  if (cursor.accept("(")) parse_items(cursor, ")", [&] { add_operand(target, parse_argument(cursor)); });
  return target;
}

// After the opening bracket.
Expression parse_subscript(Cursor& cursor, Expression&& owner) {
  const int line = cursor.peek().line;
  Expression result = node(item, line, std::move(owner));
  const auto add_bound = [&](bool may_follow) {
    const bool is_present = may_follow && !cursor.is_at_any({":", "]"});
    add_operand(result, is_present ? parse_expression(cursor) : make_constant(Value::none(), line));
  };
  add_bound(true);
  if (cursor.accept(":")) {
    result.kind = slice;
    add_bound(true);
    add_bound(cursor.accept(":"));
  }
  cursor.expect("]");
  return result;
}

Expression parse_postfix(Cursor& cursor, Expression result) {
  while (true) {
    const int line = cursor.peek().line;
    if (cursor.accept(".")) {
      result = cursor.is_at(TokenKind::integer)
                   ? node(item, line, std::move(result), parse_number(cursor.next()))
                   : named(attribute, cursor.expect(TokenKind::name, "an attribute"), std::move(result));
    } else if (cursor.accept("[")) {
      result = parse_subscript(cursor, std::move(result));
    } else if (cursor.is_at("(")) {
      result = with_arguments(cursor, node(call, line, std::move(result)));
    } else {
      return result;
    }
  }
}

// After `is`. One argument needs no brackets: `n is divisibleby 3`.
Expression parse_test(Cursor& cursor, Expression&& subject) {
  const bool is_negated = cursor.accept("not");
  const Token& name = cursor.expect(TokenKind::name, "a test");
  Expression result = named(test, name, std::move(subject));
  const bool at_operand = cursor.is_at(TokenKind::name) || cursor.is_at(TokenKind::string) ||
                          cursor.is_at(TokenKind::integer) || cursor.is_at(TokenKind::floating) ||
                          cursor.is_at_any({"[", "{"});
  if (at_operand && !cursor.is_at_any({"if", "else", "or", "and"})) {
    add_operand(result, parse_postfix(cursor, parse_primary(cursor)));
  } else {
    result = with_arguments(cursor, std::move(result));
  }
  if (is_negated) return node(logical_not, name.line, std::move(result));
  return result;
}

// A sign binds more tightly than a filter, and than ** too, unlike Python's.
Expression parse_signed(Cursor& cursor) {
  if (!cursor.is_at_any({"-", "+"})) return parse_postfix(cursor, parse_primary(cursor));
  const Token& sign = cursor.next();
  cursor.descend();
  Expression result = node(negation, sign.line, parse_signed(cursor));
  cursor.ascend();
  if (sign.text == "+") return node(negation, sign.line, std::move(result));
  return result;
}

Expression parse_filtered(Cursor& cursor) {
  Expression result = parse_signed(cursor);
  while (cursor.is_at_any({"|", "is"})) {
    result = cursor.next().text == "|" ? parse_filter(cursor, std::move(result))
                                       : parse_test(cursor, std::move(result));
  }
  return result;
}

// From the loosest to the tightest. All group to the left.
int precedence(const Cursor& cursor) {
  if (cursor.is_at_any({"+", "-"})) return 1;
  if (cursor.is_at("~")) return 2;
  if (cursor.is_at_any({"*", "/", "//", "%"})) return 3;
  return cursor.is_at("**") ? 4 : 0;
}

Expression parse_arithmetic(Cursor& cursor, int above = 0) {
  Expression result = parse_filtered(cursor);
  for (int level = precedence(cursor); level > above; level = precedence(cursor)) {
    const Token& symbol = cursor.next();
    result = operation(symbol.text, symbol.line, std::move(result), parse_arithmetic(cursor, level));
  }
  return result;
}

// Empty if there is none.
std::string_view take_comparison(Cursor& cursor) {
  if (cursor.is_at_any({"==", "!=", "<", "<=", ">", ">=", "in"})) return cursor.next().text;
  return cursor.is_at("in", 1) && cursor.accept("not") && cursor.accept("in") ? "not in" : "";
}

Expression parse_comparison(Cursor& cursor) {
  Expression first = parse_arithmetic(cursor);
  std::string_view symbol = take_comparison(cursor);
  if (symbol.empty()) return first;
  Expression chain = node(comparison, cursor.peek().line, std::move(first));
  for (; !symbol.empty(); symbol = take_comparison(cursor)) {
    Expression link = node(binary, chain.line, parse_arithmetic(cursor));
    link.apply = find_operator(symbol);
    add_operand(chain, std::move(link));
  }
  return chain;
}

Expression parse_not(Cursor& cursor) {
  if (!cursor.is_at("not")) return parse_comparison(cursor);
  const int line = cursor.next().line;
  cursor.descend();
  Expression result = node(logical_not, line, parse_not(cursor));
  cursor.ascend();
  return result;
}

Expression parse_logical(Cursor& cursor, std::string_view word, ExpressionKind kind,
                         Expression (*parse_operand)(Cursor&)) {
  Expression result = parse_operand(cursor);
  while (cursor.is_at(word)) {
    const int line = cursor.next().line;
    result = node(kind, line, std::move(result), parse_operand(cursor));
  }
  return result;
}

Expression parse_and(Cursor& cursor) { return parse_logical(cursor, "and", logical_and, parse_not); }

Expression parse_or(Cursor& cursor) { return parse_logical(cursor, "or", logical_or, parse_and); }

Expression parse_one_target(Cursor& cursor) {
  if (cursor.accept("(")) {
    cursor.descend();
    Expression inner = parse_target(cursor);
    cursor.ascend();
    cursor.expect(")");
    return inner;
  }
  const Token& name = cursor.expect(TokenKind::name, "a name to assign to");
  Expression target = parse_name(name);
  if (target.kind != variable) fail_at(name.line, fmt::format("cannot assign to {}", name.text));
  if (!cursor.accept(".")) return target;
  return named(attribute, cursor.expect(TokenKind::name, "an attribute"), std::move(target));
}

}  // namespace

Expression make_constant(Value value, int line) { return {.line = line, .value = std::move(value)}; }

Expression make_variable(std::string_view name, int line) {
  return {.kind = variable, .line = line, .value = Value::string(name)};
}

Expression parse_expression(Cursor& cursor) {
  cursor.descend();
  Expression result = parse_or(cursor);
  while (cursor.is_at("if")) {
    const int line = cursor.next().line;
    Expression condition = parse_or(cursor);
    Expression otherwise =
        cursor.accept("else")
            ? parse_expression(cursor)
            : make_constant(Value::undefined("an inline if was false and has no else"), line);
    result = node(conditional, line, std::move(condition), std::move(result), std::move(otherwise));
  }
  cursor.ascend();
  return result;
}

Expression parse_tuple(Cursor& cursor, InlineIf inline_if) {
  return parse_commas(cursor, inline_if == InlineIf::allowed ? parse_expression : parse_or);
}

Expression parse_filter(Cursor& cursor, Expression subject) {
  return with_arguments(cursor,
                        named(filter, cursor.expect(TokenKind::name, "a filter"), std::move(subject)));
}

Expression parse_target(Cursor& cursor) { return parse_commas(cursor, parse_one_target); }

std::vector<Expression> parse_parameters(Cursor& cursor) {
  std::vector<Expression> parameters;
  cursor.expect("(");
  parse_items(cursor, ")", [&] {
    const Token& name = cursor.expect(TokenKind::name, "a parameter");
    parameters.push_back(cursor.accept("=") ? named(keyword, name, parse_expression(cursor))
                                            : make_variable(name.text, name.line));
  });
  return parameters;
}

}  // namespace moraine::jinja
