#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/grammar.h"
#include "text/grammar/notation.h"
#include "text/grammar/schema.h"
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

  Node number_rule(const NumberRange& range, Types types);
  Node string_rule(const StringShape& string, Schema& schema);

  // Without quotes.
  Node characters(const Language& language, Count length, Escapes escapes, Node next);

 private:
  Grammar& grammar_;
  Notation notation_;
  Language forbidden_;
  Node space_rule_;
  std::map<std::pair<NumberRange, Types>, Node> numbers_;
  std::map<StringShape, Node> strings_;
};

// Compiles the values of one schema into rules for their text.
class JsonRules {
 public:
  JsonRules(ScalarRules& scalars, const Json& root);

  Schema& schema() { return schema_; }

  // The rule has no edges until finish().
  Node rule_for(const AllOf& all, Types types = kAnyType);

  // The names that a property of `object` may have if it is not listed.
  Node other_name(const ObjectShape& object, const Language& possible, Escapes escapes, Node next);

  // The listed properties that may be written, with an Error for a bound on their number that would not hold.
  std::vector<ObjectShape::Property> properties_of(const ObjectShape& object);

  // Strings can be open at once only if they stand in the same kind of `place`, such as after one name. An
  // Error if too many different ones do.
  void count_rivals(const std::string& place, const AllOf& value);

  // Compiles all that has been asked for, and prunes the grammar. It is an Error if `rule` is a dead end.
  void finish(Node rule);

 private:
  struct Value {
    AllOf all;
    Types types;

    auto operator<=>(const Value&) const = default;
  };

  struct Rivals {
    std::set<StringShape> strings;
    std::set<std::vector<std::string>> patterns;
  };

  void compile(const Value& value, Node rule);
  Node array_rule(const ArrayShape& array);
  Node object_rule(const ObjectShape& object);
  Node repeated(Count count, Node close, const auto& element);

  ScalarRules& scalars_;
  Grammar& grammar_;
  Schema schema_;
  std::map<Value, Node> rules_;
  std::vector<const std::pair<const Value, Node>*> asked_for_;
  std::map<std::string, Rivals> rivals_;
};

}  // namespace moraine::grammar
