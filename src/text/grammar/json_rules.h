#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "text/grammar/alternatives.h"
#include "text/grammar/scalar_rules.h"

namespace moraine::grammar {

// Compiles the values of one schema into rules for their text. json_arrays.cc and json_objects.cc have the
// rules of those.
class JsonRules {
 public:
  // Unlisted properties of one kind.
  struct Others {
    Node name;  // a rule, without quotes
    AllOf value;
  };

  JsonRules(ScalarRules& scalars, const Json& root);

  const Shapes& shapes_of(const AllOf& all) { return alternatives_.of(all); }

  // Whatever their length.
  Language strings_of(const Shape& shape);

  // The rule has no edges until finish().
  Node rule_for(const AllOf& all, Types types = kAnyType);

  // What may be written of an object: the listed properties, and others with `possible` names.
  std::vector<ObjectShape::Property> properties_of(const ObjectShape& object);
  std::vector<Others> others_of(const ObjectShape& object, const Language& possible, Escapes escapes);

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
    std::set<TextRules> patterns;
  };

  void compile(const Value& value, Node rule);
  Node repeated(Count count, Node element, Node close);

  Node array_rule(const ArrayShape& array);
  Node items(const ArrayShape& array, Node close);
  Node unique_items(const ArrayShape& array, Node close);
  Node unique_item_rule(const ArrayShape& array);

  Node object_rule(const ObjectShape& object);
  Node after_name(const AllOf& value, Node next);
  Node name_rule(const AllOf& names, const Language& possible, Escapes escapes);

  ScalarRules& scalars_;
  Grammar& grammar_;
  Schema schema_;
  Alternatives alternatives_;
  std::map<Value, Node> rules_;
  std::vector<const std::pair<const Value, Node>*> asked_for_;
  std::map<std::string, Rivals> rivals_;
};

}  // namespace moraine::grammar
