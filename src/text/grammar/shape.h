#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "text/grammar/numbers.h"
#include "text/grammar/regex_syntax.h"

namespace moraine::grammar {

// Schemas that a value must all satisfy. With none, any value will do.
using AllOf = std::vector<const Json*>;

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

// As JSON Schema has it: the order of an object's members does not count.
bool is_same_value(const Json& a, const Json& b, Budget& budget);

struct Count {
  int min = 0;
  int max = kUnbounded;

  bool contains(size_t count) const {
    return count >= static_cast<size_t>(min) && count <= static_cast<size_t>(max);
  }
  bool overlaps(Count other) const { return min <= other.max && other.min <= max; }
  auto operator<=>(const Count&) const = default;
};

struct StringShape {
  Count length;
  std::vector<std::string> patterns;

  auto operator<=>(const StringShape&) const = default;
};

struct ArrayShape {
  const AllOf& item(size_t index) const {
    return index < first_items.size() ? first_items[index] : other_items;
  }

  Count size;
  std::vector<AllOf> first_items;
  AllOf other_items;
};

struct ObjectShape {
  struct Property {
    std::string name;
    AllOf value;
    bool is_required = false;
  };

  const Property* find(const std::string& name) const;
  const AllOf& value_of(const std::string& name) const;
  Property& declare(const std::string& name);

  // Properties that are not listed are valid by default, but are written only where the schema invites them.
  bool writes_others() const { return invites_others || !lists_properties; }

  Count size;
  std::vector<Property> properties;  // in the schema's order
  std::map<std::string, size_t> places;
  AllOf names;
  AllOf other_values;
  bool lists_properties = false;
  bool invites_others = false;
};

// One alternative of a schema, with references and combinations resolved as far as the value itself goes.
struct Shape {
  // Narrows it by the keywords of `schema` that are about the value itself. One that cannot be enforced,
  // or is malformed, is an Error that names it.
  void restrict(const Json& schema, Budget& budget);

  // What copying it costs.
  size_t weight() const;

  Types types = kAnyType;
  std::optional<std::vector<const Json*>> values;  // of "enum" and "const"
  NumberRange number;
  StringShape string;
  ArrayShape array;
  ObjectShape object;

  std::map<const Json*, size_t> branches;  // which it took of each "oneOf"
};

}  // namespace moraine::grammar
