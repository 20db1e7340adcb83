#include "text/grammar/keywords.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <span>

#include "base/json.h"
#include "text/grammar/string_formats.h"

namespace moraine::grammar {
namespace {

const Json* keyword_in(const Json& schema, const char* name) {
  const auto found = schema.find(name);
  return found == schema.end() ? nullptr : &*found;
}

void add_keys(const Json* object, std::vector<std::string_view>& keys) {
  if (object == nullptr || !object->is_object()) return;
  for (const auto& member : object->get_ref<const Json::object_t&>()) keys.emplace_back(member.first);
}

// As OpenAPI and schemars name the integers of programming languages.
std::optional<NumberRange> range_of_format(std::string_view format) {
  static const std::map<std::string_view, int> widths = {{"int8", 8},   {"int16", 16},   {"int32", 32},
                                                         {"int64", 64}, {"int128", 128}, {"int", 64}};
  const bool is_unsigned = format.starts_with('u');
  const auto width = widths.find(format.substr(is_unsigned ? 1 : 0));
  if (width == widths.end()) return std::nullopt;
  const long double end = std::ldexp(1.0L, width->second - (is_unsigned ? 0 : 1));
  return NumberRange{.min = {{is_unsigned ? 0 : -end, false}}, .max = {{end, true}}};
}

// The clause holds for the properties that are there already, but for those that are `listed`.
void add_clause(ObjectShape& object, ObjectShape::Clause clause, std::vector<std::string_view> listed,
                const Keywords& context) {
  check_schemas_of_value(object.clauses.size() + 1);
  context.budget.spend(object.properties.size() + listed.size());
  std::ranges::sort(listed);
  for (ObjectShape::Property& property : object.properties) {
    const auto matches = [&](std::string_view one) { return context.patterns.has_match(one, property.name); };
    if (std::ranges::binary_search(listed, std::string_view(property.name))) continue;
    if (std::ranges::any_of(clause.patterns, matches) == clause.is_for_matches) {
      add_term(property.value, clause.value);
    }
  }
  object.clauses.push_back(std::move(clause));
}

// `value` holds for the properties that none of these schemas lists or matches.
void restrict_others(ObjectShape& object, std::span<const Json* const> schemas, const Json& value,
                     const Keywords& context) {
  std::vector<std::string_view> listed;
  std::vector<std::string_view> patterns;
  for (const Json* schema : schemas) {
    add_keys(keyword_in(*schema, "properties"), listed);
    add_keys(keyword_in(*schema, "patternProperties"), patterns);
  }
  add_clause(object, {std::move(patterns), false, &value}, std::move(listed), context);
  object.invites_others = value != false;
  object.lists_properties |= value == false;
}

// Applies one keyword of a schema to a shape.
class Keyword {
 public:
  Keyword(const Json& schema, std::string_view name, const Json& value, const Keywords& context)
      : schema_(schema), name_(name), value_(value), context_(context) {}

  // Lists go first, since they give the order, and the others depend on what they list.
  bool goes_first() const {
    return name_ == "properties" || name_ == "prefixItems" || (name_ == "items" && value_.is_array());
  }

  void apply(Shape& shape) const {
    if (name_ == "$dynamicRef" || name_ == "$recursiveRef" || (name_ == "maxContains" && has("contains"))) {
      throw Error("the keyword \"{}\" is not supported", name_);
    }
    if (context_.reading == Reading::possibly && may_be_ignored()) return;
    apply_to_any(shape);
    apply_conditionals(shape);
    apply_to(shape.number);
    apply_to(shape.string);
    apply_to(shape.array);
    apply_to(shape.object);
  }

 private:
  void require(bool condition, std::string_view expected) const {
    if (!condition) throw Error("\"{}\" must be {}, not {:.80}", name_, expected, to_text(value_));
  }

  const Json* sibling(const char* name) const { return keyword_in(schema_, name); }
  bool has(const char* name) const { return sibling(name) != nullptr; }

  const Json::object_t& members() const {
    require(value_.is_object(), "an object");
    return value_.get_ref<const Json::object_t&>();
  }

  const std::string& text() const {
    require(value_.is_string(), "a string");
    return value_.get_ref<const std::string&>();
  }

  static bool is_list_of_names(const Json& value) {
    return value.is_array() && std::ranges::all_of(value, &Json::is_string);
  }

  // These are enforced more narrowly than they say, or the schema's draft does not know them.
  bool may_be_ignored() const {
    static const std::set<std::string_view> narrowed = {
        "contains", "dependencies",     "dependentRequired", "dependentSchemas",
        "if",       "unevaluatedItems", "uniqueItems"};
    return narrowed.contains(name_) || (name_ == "prefixItems" && context_.draft < Draft::of_2020) ||
           ((name_ == "const" || name_ == "propertyNames") && context_.draft == Draft::four);
  }

  void apply_to_any(Shape& shape) const {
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
    } else if (name_ == "not") {
      if (value_ == true || value_ == Json::object()) shape.types = 0;  // Zod's "undefined"
      shape.excluded.push_back(&value_);
    } else if (name_ == "format") {
      apply_format(shape);
    }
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
    std::erase_if(values, [&](const Json* value) {
      return shape.values && std::ranges::none_of(*shape.values, [&](const Json* old) {
               return is_same_value(*old, *value, context_.budget);
             });
    });
    Types types = 0;
    for (const Json* value : values) types |= type_of(*value);
    shape.types &= types;
    shape.values = std::move(values);
  }

  void apply_format(Shape& shape) const {
    const bool is_sure = context_.reading == Reading::surely;
    if (const StringFormat* format = string_format_named(text())) {
      const std::string& pattern = is_sure ? format->usual : format->widest;
      if (!pattern.empty()) shape.string.text.patterns.insert(pattern);
    } else if (const std::optional<NumberRange> range = range_of_format(text()); range && is_sure) {
      shape.number.raise_min(*range->min);
      shape.number.lower_max(*range->max);
    }
  }

  void apply_conditionals(Shape& shape) const {
    static const Json anything = true;
    const auto add = [&](Conditional one) {
      context_.budget.spend(shape.conditionals.size());
      if (std::ranges::count(shape.conditionals, one) == 0) shape.conditionals.push_back(one);
    };
    if (name_ == "if" && (has("then") || has("else"))) {
      add({&value_, nullptr, has("then") ? sibling("then") : &anything,
           has("else") ? sibling("else") : &anything});
    } else if (name_ == "dependencies" || name_ == "dependentRequired" || name_ == "dependentSchemas") {
      for (const auto& [property, then] : members()) {
        require(!then.is_array() || is_list_of_names(then), "made of schemas or lists of names");
        add({nullptr, &property, &then, &anything});
      }
    }
  }

  void apply_to(NumberRange& range) const {
    const bool is_min = name_ == "minimum" || name_ == "exclusiveMinimum";
    if (is_min || name_ == "maximum" || name_ == "exclusiveMaximum") {
      const bool is_exclusive = name_.starts_with("exclusive");
      if (is_exclusive && value_.is_boolean()) return;  // draft 4's, which qualifies its sibling
      require(value_.is_number(), "a number");
      const Json* flag = sibling(is_min ? "exclusiveMinimum" : "exclusiveMaximum");
      const NumberRange::Bound bound{value_.get<long double>(),
                                     is_exclusive || (flag != nullptr && *flag == true)};
      is_min ? range.raise_min(bound) : range.lower_max(bound);
    } else if (name_ == "multipleOf") {
      require(value_.is_number() && range.keep_multiples_of(value_.get<double>()),
              "a positive number of up to 6 digits, and up to 9 decimal places");
    }
  }

  int count_in(const Json& number) const {
    require(type_of(number) == kInteger && number >= 0, "an integer of at least 0");
    return static_cast<int>(std::min<double>(number.get<double>(), kUnbounded));
  }

  // minNOUN or maxNOUN
  void apply_to(Count& count, std::string_view noun) const {
    const bool is_min = name_.starts_with("min");
    if ((!is_min && !name_.starts_with("max")) || name_.substr(3) != noun) return;
    count.narrow(is_min ? Count{.min = count_in(value_)} : Count{.max = count_in(value_)});
  }

  void apply_to(StringShape& string) const {
    apply_to(string.length, "Length");
    if (name_ == "pattern") string.text.patterns.insert(text());
    if (name_ == kLarkKeyword) string.lark = text();
  }

  // Before draft 2020, "prefixItems" and "items" were called "items" and "additionalItems".
  void apply_to(ArrayShape& array) const {
    apply_to(array.size, "Items");
    if (name_ == "uniqueItems") array.is_unique |= value_ == true;
    if (name_ == "contains") reserve_items(array);
    if (name_ != "items" && !name_.ends_with("Items")) return;

    const bool is_old = has("items") && sibling("items")->is_array();
    const Json* first = sibling(is_old ? "items" : "prefixItems");
    const Json* others = sibling(is_old ? "additionalItems" : "items");
    if (&value_ == first) {
      require(value_.is_array(), "a list");
      for (size_t i = 0; i < value_.size(); ++i) add_term(array.single_out(i), &value_[i]);
    } else if (&value_ == (others != nullptr ? others : sibling("unevaluatedItems"))) {
      for (size_t i = first != nullptr ? first->size() : 0; i < array.first_items.size(); ++i) {
        add_term(array.first_items[i], &value_);
      }
      add_term(array.other_items, &value_);
    }
  }

  void reserve_items(ArrayShape& array) const {
    constexpr size_t kStepsPerItem = 16;
    const int count = has("minContains") ? count_in(*sibling("minContains")) : 1;
    context_.budget.spend((kStepsPerItem + array.other_items.size()) * count);
    for (int i = 0; i < count; ++i) add_term(array.single_out(array.num_reserved++), &value_);
    array.size.narrow({.min = array.num_reserved});
  }

  void apply_to(ObjectShape& object) const {
    apply_to(object.size, "Properties");
    if (name_ == "properties") {
      object.lists_properties = true;
      for (const auto& [name, schema] : members()) {
        add_term(object.declare(name, context_.patterns).value, &schema);
      }
    } else if (name_ == "patternProperties") {
      for (const auto& [pattern, schema] : members()) {
        object.lists_properties |= schema != false;
        add_clause(object, {{pattern}, true, &schema}, {}, context_);
      }
    } else if (name_ == "additionalProperties") {
      restrict_others(object, std::array{&schema_}, value_, context_);
    } else if (name_ == "required") {
      require(is_list_of_names(value_), "a list of names");
      for (const Json& name : value_) object.require(name, context_.patterns);
    } else if (name_ == "propertyNames") {
      add_term(object.names, &value_);
    }
  }

  const Json& schema_;
  std::string_view name_;
  const Json& value_;
  const Keywords& context_;
};

}  // namespace

Draft draft_of(const Json& root) {
  const Json* uri = keyword_in(root, "$schema");
  if (uri == nullptr || !uri->is_string()) return Draft::unstated;
  const auto names = [&](const char* version) {
    return uri->get_ref<const std::string&>().find(version) != std::string::npos;
  };
  if (names("draft-03") || names("draft-04")) return Draft::four;
  if (names("draft-06") || names("draft-07")) return Draft::six_or_seven;
  return names("2019-09") ? Draft::of_2019 : Draft::of_2020;
}

void Keywords::apply(const Json& schema, Shape& shape) const {
  bool evaluates = false;
  for (const bool first : {true, false}) {
    for (const auto& [name, value] : schema.get_ref<const Json::object_t&>()) {
      const Keyword keyword(schema, name, value, *this);
      if (keyword.goes_first() != first) continue;
      budget.spend(1 + value.size() * (1 + shape.object.clauses.size()));
      keyword.apply(shape);
      evaluates |= name == "properties" || name == "patternProperties" || name == "additionalProperties";
    }
  }
  if (evaluates) shape.object.evaluators.push_back(&schema);
  budget.spend(shape.weight());
}

void Keywords::apply_to_unevaluated(const Json& schema, Shape& shape) const {
  std::vector<const Json*>& evaluators = shape.object.evaluators;
  const auto first = evaluators.erase(std::find(evaluators.rbegin(), evaluators.rend(), nullptr).base() - 1);
  const auto leaves_none = [&](const Json* inner) {
    return inner->contains("additionalProperties") ||
           (inner != &schema && inner->contains("unevaluatedProperties"));
  };
  if (std::none_of(first, evaluators.end(), leaves_none)) {
    restrict_others(shape.object, {first, evaluators.end()}, schema["unevaluatedProperties"], *this);
  }
  evaluators.push_back(&schema);
}

}  // namespace moraine::grammar
