#include "text/grammar/scalar_rules.h"

#include "text/grammar/lark.h"
#include "text/grammar/rule_spelling.h"

namespace moraine::grammar {
namespace {

constexpr int kMaxIndentation = 32;

}  // namespace

ScalarRules::ScalarRules(Grammar& grammar, Notation notation)
    : grammar_(grammar),
      notation_(notation),
      forbidden_(notation.forbidden_strings(grammar.budget())),
      space_rule_(
          grammar.either({grammar.text(" ", Grammar::kReturn),
                          grammar.text("\n", grammar.up_to(kMaxIndentation, "\t ", Grammar::kReturn))})) {}

Node ScalarRules::space(Node next) {
  return notation_.is_json() ? grammar_.either({next, grammar_.call(space_rule_, next)}) : next;
}

Node ScalarRules::number_rule(const NumberRange& range, Types types) {
  if (const auto known = numbers_.find({range, types}); known != numbers_.end()) return known->second;
  const Node rule = grammar_.add();
  const Count length{.max = range.divisor ? kMaxMultipleLength : kUnbounded};
  const auto add = [&](const Language& numbers) {
    grammar_.link(rule, spell(grammar_, numbers, length, Escapes::none, Grammar::kReturn));
  };
  if ((types & kInteger) != 0) add(integers_in(range, grammar_.budget()));
  if ((types & kFraction) != 0) add(fractions_in(range, types == kNumber, grammar_.budget()));
  return numbers_[{range, types}] = rule;
}

Node ScalarRules::string_rule(const StringShape& string, Patterns& patterns, Escapes escapes) {
  if (const auto known = strings_.find({string, escapes}); known != strings_.end()) return known->second;
  const Node end = grammar_.text(notation_.quote(), Grammar::kReturn);
  const Node inside = string.lark.empty()
                          ? characters(patterns.texts_of(string.text), string.length, escapes, end)
                          : grammar_.call(lark_rule(string.lark, escapes), end);
  return strings_[{string, escapes}] = grammar_.text(notation_.quote(), inside);
}

Node ScalarRules::characters(const Language& language, Count length, Escapes escapes, Node next) {
  if (forbidden_.is_empty()) return spell(grammar_, language, length, escapes, next);
  return spell(grammar_, difference(language, forbidden_, grammar_.budget()), length, escapes, next);
}

Node ScalarRules::lark_rule(std::string_view rules, Escapes escapes) {
  Budget& budget = grammar_.budget();
  budget.spend(rules.size());
  return spell(grammar_, parse_lark(rules, budget), notation_.safe_strings(budget), escapes);
}

}  // namespace moraine::grammar
