#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/grammar/numbers.h"
#include "text/grammar/patterns.h"
#include "text/grammar/regex_syntax.h"

namespace moraine::grammar {

// A schema that a value must satisfy, or must fail.
struct Term {
  Term(const Json* schema, bool is_negated = false) : schema(schema), is_negated(is_negated) {}

  auto operator<=>(const Term&) const = default;

  const Json* schema;
  bool is_negated;
};

// Terms that must all hold for a value. With none, any value will do.
using AllOf = std::vector<Term>;

void add_term(AllOf& all, Term term);

// What add_term() makes of terms that plainly contradict each other.
const AllOf& no_value();

// A set of JSON's types.
using Types = unsigned;
inline constexpr Types kNull = 1;
inline constexpr Types kBoolean = 2;
inline constexpr Types kInteger = 4;
inline constexpr Types kFraction = 8;
inline constexpr Types kString = 16;
inline constexpr Types kArray = 32;
inline constexpr Types kObject = 64;
inline constexpr Types kNumber = kInteger | kFraction;
inline constexpr Types kAnyType = 127;

Types type_of(const Json& value);

// Null, false and true, as far as they are of these types.
std::vector<const Json*> constants_of(Types types);

// As JSON Schema has it: the order of an object's members does not count.
bool is_same_value(const Json& a, const Json& b, Budget& budget);

struct Count {
  int min = 0;
  int max = kUnbounded;

  bool contains(size_t count) const {
    return count >= static_cast<size_t>(min) && count <= static_cast<size_t>(max);
  }
  bool overlaps(Count other) const { return min <= other.max && other.min <= max; }
  bool is_empty() const { return min > max; }
  void narrow(Count other) { *this = {std::max(min, other.min), std::min(max, other.max)}; }
  auto operator<=>(const Count&) const = default;
};

struct StringShape {
  Count length;
  TextRules text;
  std::string lark;  // a grammar that no pattern can stand for. It takes the place of the rest

  auto operator<=>(const StringShape&) const = default;
};

struct ArrayShape {
  const AllOf& item(size_t index) const {
    return index < first_items.size() ? first_items[index] : other_items;
  }

  // Makes it one of the first items.
  AllOf& single_out(size_t index);

  Count size;
  std::vector<AllOf> first_items;
  AllOf other_items;
  int num_reserved = 0;  // of the first items, to satisfy "contains"
  bool is_unique = false;
};

struct ObjectShape {
  struct Property {
    std::string name;
    AllOf value;
    bool is_required = false;
  };

  // About the properties whose names match one of the patterns, or else about those that match none.
  struct Clause {
    std::vector<std::string_view> patterns;
    bool is_for_matches;
    Term value;
  };

  const Property* find(const std::string& name) const;
  AllOf value_of(const std::string& name, Patterns& patterns) const;
  Property& declare(const std::string& name, Patterns& patterns);
  void require(const std::string& name, Patterns& patterns) { declare(name, patterns).is_required = true; }
  void forbid(const std::string& name, Patterns& patterns) { declare(name, patterns).value = no_value(); }

  // Of an unlisted property, given whether its name matches each pattern.
  AllOf other_value(const auto& matches) const {
    AllOf value;
    for (const Clause& clause : clauses) {
      if (std::ranges::any_of(clause.patterns, matches) == clause.is_for_matches) {
        add_term(value, clause.value);
      }
    }
    return value;
  }

  // Any name is valid by default, but unlisted ones are written only where the schema invites them.
  bool writes_any_name() const { return invites_others || !lists_properties; }
  bool may_write(const std::string& name, Patterns& patterns) const;

  Count size;
  std::vector<Property> properties;  // in the schema's order
  std::map<std::string, size_t> places;
  AllOf names;
  std::vector<Clause> clauses;  // a listed property has them in its value already
  bool lists_properties = false;
  bool invites_others = false;

  // The schemas that have spoken of properties. A null stands where an "unevaluatedProperties" begins to
  // look.
  std::vector<const Json*> evaluators;
};

// An "if", or a dependency on a property.
struct Conditional {
  const Json* condition;
  const std::string* property;
  const Json* then;  // a dependency's may be a list of names
  const Json* otherwise;

  bool operator==(const Conditional&) const = default;
};

// Which one of a "oneOf" a value fits.
struct Branch {
  const Json* list;
  size_t taken;
};

// One alternative of a schema, with references and combinations resolved as far as the value itself goes.
struct Shape {
  // What copying it costs.
  size_t weight() const;

  // The schemas of `excluded`, and the branches that it did not take.
  std::vector<const Json*> all_excluded() const;

  Types types = kAnyType;
  std::optional<std::vector<const Json*>> values;  // of "enum" and "const"
  NumberRange number;
  StringShape string;
  ArrayShape array;
  ObjectShape object;

  // These wait until all else is known of the value. Alternatives works them in.
  std::vector<Conditional> conditionals;
  size_t num_decided = 0;             // of those, which are part of the rest by now
  std::vector<const Json*> excluded;  // by "not"
  std::vector<Branch> branches;
};

using Shapes = std::vector<Shape>;

}  // namespace moraine::grammar
