#pragma once

#include <map>
#include <string_view>

#include "text/grammar/notation.h"
#include "text/grammar/spelling.h"

namespace moraine::grammar {

// The rules for strings, numbers and white space, which all schemas of a request share.
class ScalarRules {
 public:
  explicit ScalarRules(Grammar& grammar, Notation notation = Notation());

  Grammar& grammar() { return grammar_; }
  const Notation& notation() const { return notation_; }

  // None, or in JSON also a space, or a line break with a bounded indentation.
  Node space(Node next);
  Node comma(Node next) { return grammar_.text(",", space(next)); }

  Node number_rule(const NumberRange& range, Types types);
  Node string_rule(const StringShape& string, Patterns& patterns, Escapes escapes);

  // These two are without quotes.
  Node characters(const Language& language, Count length, Escapes escapes, Node next);
  Node lark_rule(std::string_view rules, Escapes escapes);

 private:
  Grammar& grammar_;
  Notation notation_;
  Language forbidden_;
  Node space_rule_;
  std::map<std::pair<NumberRange, Types>, Node> numbers_;
  std::map<std::pair<StringShape, Escapes>, Node> strings_;
};

}  // namespace moraine::grammar
