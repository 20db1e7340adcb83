#include "text/grammar/shape.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <span>

#include "base/json.h"
#include "text/grammar/string_formats.h"

namespace moraine::grammar {
namespace {

constexpr int kMaxMultipleOf = 100;
constexpr size_t kBytesPerStep = 256;  // of comparing

// Annotations, and what Schema resolves.
bool says_nothing_of_the_value(const std::string& keyword) {
  static const std::set<std::string_view> keywords = {
      "$anchor",  "$comment", "$defs",       "$id",        "$ref",        "$schema",       "allOf",
      "anyOf",    "default",  "definitions", "deprecated", "description", "discriminator", "example",
      "examples", "id",       "nullable",    "oneOf",      "readOnly",    "title",         "writeOnly"};
  return keywords.contains(keyword) || keyword.starts_with("x-");
}

// They say what a value is for, and any spelling will do.
bool is_free_format(std::string_view format) {
  static const std::set<std::string_view> formats = {"binary", "double", "float", "password", "path"};
  return formats.contains(format);
}

void add_schema(AllOf& all, const Json& schema) {
  const bool is_trivial = schema == true || (schema.is_object() && schema.empty());
  if (!is_trivial && std::ranges::count(all, &schema) == 0) all.push_back(&schema);
  if (all.size() > kMaxSchemasOfValue) {
    throw Error("more than {} schemas apply to one value", kMaxSchemasOfValue);
  }
}

// Applies one keyword of a schema to a shape.
class Keyword {
 public:
  Keyword(const Json& schema, const std::string& name, const Json& value, Budget& budget)
      : schema_(schema), name_(name), value_(value), budget_(budget) {}

  void apply(Shape& shape) const {
    const bool is_known = says_nothing_of_the_value(name_) || apply_to_any(shape) || apply_to(shape.number) ||
                          apply_to(shape.string) || apply_to(shape.array) || apply_to(shape.object);
    if (!is_known) throw Error("the keyword \"{:.100}\" is not supported", name_);
  }

 private:
  void require(bool condition, std::string_view expected) const {
    if (!condition) throw Error("\"{}\" must be {}, not {:.80}", name_, expected, to_text(value_));
  }

  const Json* sibling(const char* name) const {
    const auto found = schema_.find(name);
    return found == schema_.end() ? nullptr : &*found;
  }

  bool apply_to_any(Shape& shape) const {
    if (name_ == "type") {
      shape.types &= named_types();
    } else if (name_ == "const") {
      keep_values(shape, {&value_});
    } else if (name_ == "enum") {
      require(value_.is_array(), "a list");
      std::vector<const Json*> values;
      values.reserve(value_.size());
      for (const Json& value : value_) values.push_back(&value);
      keep_values(shape, std::move(values));
    } else if (name_ == "not" && (value_ == true || value_ == Json::object())) {
      shape.types = 0;  // Zod's "undefined"
    } else if (name_ == "format") {
      apply_format(shape);
    } else {
      return false;
    }
    return true;
  }

  Types named_types() const {
    static const std::map<std::string, Types> by_name = {
        {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kNumber},
        {"string", kString}, {"array", kArray},     {"object", kObject}};
    require(value_.is_string() || value_.is_array(), "a string or a list");
    Types types = 0;
    for (const Json& name : value_) {  // a string iterates as a list of one
      require(name.is_string() && by_name.contains(name), "among JSON Schema's seven types");
      types |= by_name.at(name);
    }
    return types;
  }

  void keep_values(Shape& shape, std::vector<const Json*> values) const {
    budget_.spend(values.size());
    std::erase_if(values, [&](const Json* value) {
      return shape.values && std::ranges::none_of(*shape.values, [&](const Json* old) {
               return is_same_value(*old, *value, budget_);
             });
    });
    shape.values = std::move(values);
  }

  void apply_format(Shape& shape) const {
    require(value_.is_string(), "a string");
    const auto& format = value_.get_ref<const std::string&>();
    if (std::optional<std::string> pattern = pattern_of_format(format)) {
      shape.string.patterns.push_back(*std::move(pattern));
    } else if (format == "int32" || format == "int64") {
      const long double limit = format == "int32" ? 0x1p31L : 0x1p63L;
      shape.number.raise_min({-limit, false});
      shape.number.lower_max({limit, true});
    } else if (!is_free_format(format)) {
      throw Error("the \"format\" {:.80} is not supported", to_text(value_));
    }
  }

  bool apply_to(NumberRange& range) const {
    const bool is_min = name_ == "minimum" || name_ == "exclusiveMinimum";
    if (is_min || name_ == "maximum" || name_ == "exclusiveMaximum") {
      const bool is_exclusive = name_.starts_with("exclusive");
      if (is_exclusive && value_.is_boolean()) return true;  // draft 4's, which qualifies its sibling
      require(value_.is_number(), "a number");
      const Json* flag = sibling(is_min ? "exclusiveMinimum" : "exclusiveMaximum");
      const NumberRange::Bound bound{value_.get<long double>(),
                                     is_exclusive || (flag != nullptr && *flag == true)};
      is_min ? range.raise_min(bound) : range.lower_max(bound);
      return true;
    }
    if (name_ != "multipleOf") return false;
    const bool is_whole = type_of(value_) == kInteger && value_ >= 1 && value_ <= kMaxMultipleOf;
    range.multiple_of = is_whole ? std::lcm(range.multiple_of.value_or(1), value_.get<int>()) : kUnbounded;
    require(range.multiple_of <= kMaxMultipleOf, fmt::format("an integer from 1 to {}", kMaxMultipleOf));
    return true;
  }

  // minNOUN or maxNOUN
  bool apply_to(Count& count, std::string_view noun) const {
    const bool is_min = name_.starts_with("min");
    if ((!is_min && !name_.starts_with("max")) || std::string_view(name_).substr(3) != noun) return false;
    require(type_of(value_) == kInteger && value_ >= 0, "an integer of at least 0");
    const auto limit = static_cast<int>(std::min<double>(value_.get<double>(), kUnbounded));
    is_min ? count.min = std::max(count.min, limit) : count.max = std::min(count.max, limit);
    return true;
  }

  bool apply_to(StringShape& string) const {
    if (name_ != "pattern") return apply_to(string.length, "Length");
    require(value_.is_string(), "a string");
    string.patterns.push_back(value_);
    return true;
  }

  // Before draft 2020, "prefixItems" and "items" were called "items" and "additionalItems".
  bool apply_to(ArrayShape& array) const {
    const Json* items = sibling("items");
    const bool is_old = items != nullptr && items->is_array();
    const Json* first = is_old ? items : sibling("prefixItems");
    if (&value_ == first) {
      require(value_.is_array(), "a list");
      if (array.first_items.size() < value_.size()) {
        // This schema's rule for the other items does not hold for these.
        AllOf inherited = array.other_items;
        std::erase(inherited, sibling(is_old ? "additionalItems" : "items"));
        array.first_items.resize(value_.size(), inherited);
      }
      for (size_t i = 0; i < value_.size(); ++i) add_schema(array.first_items[i], value_[i]);
    } else if (name_ == (is_old ? "additionalItems" : "items")) {
      for (size_t i = first != nullptr ? first->size() : 0; i < array.first_items.size(); ++i) {
        add_schema(array.first_items[i], value_);
      }
      add_schema(array.other_items, value_);
    } else {
      return (name_ == "uniqueItems" && value_ == false) || apply_to(array.size, "Items");
    }
    return true;
  }

  bool apply_to(ObjectShape& object) const {
    if (name_ == "properties") {
      require(value_.is_object(), "an object");
      object.lists_properties = true;
      for (const auto& [name, schema] : value_.get_ref<const Json::object_t&>()) {
        add_schema(object.declare(name).value, schema);
      }
    } else if (name_ == "additionalProperties") {
      apply_to_others(object);
    } else if (name_ == "required") {
      require(value_.is_array() && std::ranges::all_of(value_, &Json::is_string), "a list of names");
      for (const Json& name : value_) object.declare(name).is_required = true;
    } else if (name_ == "propertyNames") {
      add_schema(object.names, value_);
    } else {
      return apply_to(object.size, "Properties");
    }
    return true;
  }

  void apply_to_others(ObjectShape& object) const {
    std::set<std::string_view> listed;
    if (const Json* properties = sibling("properties")) {
      for (const auto& member : properties->get_ref<const Json::object_t&>()) listed.insert(member.first);
    }
    for (ObjectShape::Property& property : object.properties) {
      if (!listed.contains(property.name)) add_schema(property.value, value_);
    }
    add_schema(object.other_values, value_);
    object.invites_others = value_ != false;
    object.lists_properties |= value_ == false;
  }

  const Json& schema_;
  const std::string& name_;
  const Json& value_;
  Budget& budget_;
};

}  // namespace

Types type_of(const Json& value) {
  if (value.is_number()) return value.get<double>() == std::floor(value.get<double>()) ? kInteger : kFraction;
  if (value.is_string()) return kString;
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_null() ? kNull : kBoolean;
}

bool is_same_value(const Json& a, const Json& b, Budget& budget) {
  budget.spend(1 + (a.is_string() ? a.get_ref<const std::string&>().size() / kBytesPerStep : 0));
  if (!a.is_structured() || a.type() != b.type()) return a == b;
  if (a.size() != b.size()) return false;
  if (a.is_array()) {
    return std::ranges::equal(a, b,
                              [&](const Json& x, const Json& y) { return is_same_value(x, y, budget); });
  }
  return std::ranges::all_of(a.get_ref<const Json::object_t&>(), [&](const auto& member) {
    budget.spend(b.size() * (1 + member.first.size() / kBytesPerStep));
    const auto other = b.find(member.first);
    return other != b.end() && is_same_value(member.second, *other, budget);
  });
}

const ObjectShape::Property* ObjectShape::find(const std::string& name) const {
  const auto place = places.find(name);
  return place == places.end() ? nullptr : &properties[place->second];
}

const AllOf& ObjectShape::value_of(const std::string& name) const {
  const Property* property = find(name);
  return property != nullptr ? property->value : other_values;
}

ObjectShape::Property& ObjectShape::declare(const std::string& name) {
  const auto [place, is_new] = places.try_emplace(name, properties.size());
  if (is_new) properties.push_back({name, other_values});
  return properties[place->second];
}

void Shape::restrict(const Json& schema, Budget& budget) {
  const auto& keywords = schema.get_ref<const Json::object_t&>();
  // "properties" goes first, since it gives the order, and the others depend on what it lists.
  for (const bool first : {true, false}) {
    for (const auto& [name, value] : keywords) {
      if ((name == "properties") != first) continue;
      budget.spend(1 + value.size());
      Keyword(schema, name, value, budget).apply(*this);
    }
  }
  budget.spend(weight());
}

size_t Shape::weight() const {
  constexpr size_t kStepsPerPart = 8;
  size_t num_bytes = 0;
  for (const std::string& pattern : string.patterns) num_bytes += pattern.size();
  for (const ObjectShape::Property& property : object.properties) {
    num_bytes += property.name.size() + std::span(property.value).size_bytes();
  }
  for (const AllOf& item : array.first_items) num_bytes += std::span(item).size_bytes();
  return (values ? values->size() : 0) + num_bytes / kStepsPerPart +
         kStepsPerPart * (2 + object.properties.size() + array.first_items.size() + branches.size());
}

}  // namespace moraine::grammar
