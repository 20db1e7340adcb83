#include "text/grammar/shape.h"

#include <cmath>
#include <span>

#include "base/json.h"

namespace moraine::grammar {

const AllOf& no_value() {
  static const Json nothing = false;
  static const AllOf all = {&nothing};
  return all;
}

void add_term(AllOf& all, Term term) {
  const bool takes_all = *term.schema == true || (term.schema->is_object() && term.schema->empty());
  if (takes_all || *term.schema == false) {
    if (takes_all == term.is_negated) all = no_value();
  } else if (std::ranges::count(all, Term(term.schema, !term.is_negated)) > 0) {
    all = no_value();
  } else if (all != no_value() && std::ranges::count(all, term) == 0) {
    all.push_back(term);
  }
  check_schemas_of_value(all.size());
}

std::vector<const Json*> constants_of(Types types) {
  static const Json all = Json::array({nullptr, false, true});
  std::vector<const Json*> constants;
  for (const Json& constant : all) {
    if ((type_of(constant) & types) != 0) constants.push_back(&constant);
  }
  return constants;
}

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

AllOf& ArrayShape::single_out(size_t index) {
  if (first_items.size() <= index) first_items.resize(index + 1, other_items);
  return first_items[index];
}

const ObjectShape::Property* ObjectShape::find(const std::string& name) const {
  const auto place = places.find(name);
  return place == places.end() ? nullptr : &properties[place->second];
}

AllOf ObjectShape::value_of(const std::string& name, Patterns& patterns) const {
  if (const Property* property = find(name)) return property->value;
  patterns.budget().spend(clauses.size() * clauses.size() / 16);  // as terms are compared
  return other_value([&](std::string_view pattern) { return patterns.has_match(pattern, name); });
}

ObjectShape::Property& ObjectShape::declare(const std::string& name, Patterns& patterns) {
  if (!places.contains(name)) {
    properties.push_back({name, value_of(name, patterns)});
    places[name] = properties.size() - 1;
  }
  return properties[places[name]];
}

bool ObjectShape::may_write(const std::string& name, Patterns& patterns) const {
  const auto invites_it = [&](const Clause& clause) {
    return clause.is_for_matches && patterns.has_match(clause.patterns.front(), name);
  };
  return value_of(name, patterns) != no_value() &&
         (places.contains(name) || writes_any_name() || std::ranges::any_of(clauses, invites_it));
}

size_t Shape::weight() const {
  constexpr size_t kStepsPerPart = 8;
  const size_t num_parts = 2 + string.text.weight() + array.first_items.size() + object.properties.size() +
                           object.clauses.size() + branches.size();
  size_t num_bytes = string.lark.size();
  for (const ObjectShape::Property& property : object.properties) {
    num_bytes += property.name.size() + std::span(property.value).size_bytes();
  }
  for (const ObjectShape::Clause& clause : object.clauses) {
    num_bytes += std::span(clause.patterns).size_bytes();
  }
  for (const AllOf& item : array.first_items) num_bytes += std::span(item).size_bytes();
  return (values ? values->size() : 0) + conditionals.size() + excluded.size() + object.evaluators.size() +
         num_bytes / kStepsPerPart + kStepsPerPart * num_parts;
}

std::vector<const Json*> Shape::all_excluded() const {
  std::vector<const Json*> schemas = excluded;
  for (const auto& [list, taken] : branches) {
    for (size_t branch = 0; branch < list->size(); ++branch) {
      if (branch != taken) schemas.push_back(&(*list)[branch]);
    }
  }
  return schemas;
}

}  // namespace moraine::grammar
