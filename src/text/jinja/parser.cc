#include "text/jinja/parser.h"

#include "base/error.h"
#include "text/jinja/expression_parser.h"

namespace moraine::jinja {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view source) : cursor_(tokenize(source)) {}

  // Stops at the name of one of `end_tags`, or with none at the end of the template.
  Body parse_until(std::initializer_list<std::string_view> end_tags) {
    Body body;
    while (!cursor_.is_at(TokenKind::end)) {
      const Token& token = cursor_.next();
      if (token.kind == TokenKind::block_begin && cursor_.is_at_any(end_tags)) return body;
      Statement& statement = body.emplace_back(Statement{.kind = StatementKind::print, .line = token.line});
      if (token.kind == TokenKind::text) {
        statement.expressions.push_back(make_constant(Value::string(token.text), token.line));
      } else if (token.kind == TokenKind::print_begin) {
        statement.expressions.push_back(parse_tuple(cursor_));
        cursor_.expect(TokenKind::print_end, "'}}'");
      } else {
        parse_tag(statement);
        cursor_.expect(TokenKind::block_end, "'%}'");
      }
    }
    if (end_tags.size() > 0) cursor_.fail_expecting(fmt::format("'{}'", *end_tags.begin()));
    return body;
  }

 private:
  void parse_tag(Statement& statement) {
    const std::string& tag = cursor_.expect(TokenKind::name, "a tag").text;
    if (tag == "if") return parse_if(statement);
    if (tag == "for") return parse_for(statement);
    if (tag == "set") return parse_set(statement);
    if (tag == "macro") return parse_macro(statement);
    if (tag == "call") return parse_call_block(statement);
    if (tag == "filter") return parse_filter_block(statement);
    if (tag == "with") return parse_with(statement, "endwith");
    // transformers marks the assistant's words with it, for training. To a prompt it is only a scope.
    if (tag == "generation") return parse_with(statement, "endgeneration");
    if (tag != "break" && tag != "continue") {
      fail_at(statement.line, fmt::format("the tag '{:.40}' is out of place or not supported", tag));
    }
    if (!in_loop_) fail_at(statement.line, fmt::format("'{}' is outside a loop", tag));
    statement.kind = tag == "break" ? StatementKind::loop_break : StatementKind::loop_continue;
  }

  // Closes the open tag, adds the body that follows it, and returns the name of the tag that ended that.
  std::string_view add_body(Statement& statement, std::initializer_list<std::string_view> end_tags) {
    cursor_.accept(":");
    cursor_.expect(TokenKind::block_end, "'%}'");
    cursor_.descend();
    statement.bodies.push_back(parse_until(end_tags));
    cursor_.ascend();
    return cursor_.next().text;
  }

  void parse_if(Statement& statement) {
    statement.kind = StatementKind::branch;
    std::string_view tag = "elif";
    while (tag == "elif") {
      statement.expressions.push_back(parse_tuple(cursor_, InlineIf::excluded));
      tag = add_body(statement, {"endif", "elif", "else"});
    }
    if (tag == "else") add_body(statement, {"endif"});
  }

  void parse_for(Statement& statement) {
    statement.kind = StatementKind::loop;
    statement.expressions.push_back(parse_target(cursor_));
    cursor_.expect("in");
    statement.expressions.push_back(parse_tuple(cursor_, InlineIf::excluded));
    if (cursor_.accept("if")) statement.expressions.push_back(parse_expression(cursor_));
    statement.is_recursive = cursor_.accept("recursive");
    const bool was_in_loop = std::exchange(in_loop_, true);
    const std::string_view tag = add_body(statement, {"endfor", "else"});
    in_loop_ = was_in_loop;
    if (tag == "else") add_body(statement, {"endfor"});
  }

  Expression parse_more_filters(Expression subject) {
    while (cursor_.accept("|")) subject = parse_filter(cursor_, std::move(subject));
    return subject;
  }

  void parse_set(Statement& statement) {
    statement.expressions.push_back(parse_target(cursor_));
    if (cursor_.accept("=")) {
      statement.kind = StatementKind::set;
      statement.expressions.push_back(parse_tuple(cursor_));
      return;
    }
    statement.kind = StatementKind::set_block;
    statement.expressions.push_back(parse_more_filters(make_variable(kBlockText, statement.line)));
    add_body(statement, {"endset"});
  }

  void parse_filter_block(Statement& statement) {
    statement.kind = StatementKind::filter_block;
    statement.expressions.push_back(
        parse_more_filters(parse_filter(cursor_, make_variable(kBlockText, statement.line))));
    add_body(statement, {"endfilter"});
  }

  void parse_with(Statement& statement, std::string_view end_tag) {
    statement.kind = StatementKind::with;
    while (!cursor_.is_at(TokenKind::block_end)) {
      if (!statement.expressions.empty()) cursor_.expect(",");
      statement.expressions.push_back(parse_target(cursor_));
      cursor_.expect("=");
      statement.expressions.push_back(parse_expression(cursor_));
    }
    add_body(statement, {end_tag});
  }

  void add_macro_body(Statement& statement, std::string_view end_tag) {
    const Token& first = cursor_.peek();
    const bool was_in_loop = std::exchange(in_loop_, false);
    add_body(statement, {end_tag});
    in_loop_ = was_in_loop;
    statement.takes_varargs = cursor_.has_passed("varargs", first);
    statement.takes_kwargs = cursor_.has_passed("kwargs", first);
  }

  void parse_macro(Statement& statement) {
    statement.kind = StatementKind::macro;
    statement.expressions.push_back(
        make_variable(cursor_.expect(TokenKind::name, "a name").text, statement.line));
    statement.parameters = parse_parameters(cursor_);
    add_macro_body(statement, "endmacro");
  }

  void parse_call_block(Statement& statement) {
    statement.kind = StatementKind::call_block;
    if (cursor_.is_at("(")) statement.parameters = parse_parameters(cursor_);
    statement.expressions.push_back(parse_expression(cursor_));
    if (statement.expressions[0].kind != ExpressionKind::call) fail_at(statement.line, "expected a call");
    add_macro_body(statement, "endcall");
  }

  Cursor cursor_;
  bool in_loop_ = false;
};

}  // namespace

Body parse(std::string_view source) { return Parser(source).parse_until({}); }

}  // namespace moraine::jinja
