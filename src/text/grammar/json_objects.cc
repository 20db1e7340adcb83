#include <algorithm>
#include <ranges>

#include "base/json.h"
#include "text/grammar/json_rules.h"
#include "text/grammar/validation.h"

namespace moraine::grammar {
namespace {

// Names that match the same patterns.
struct KindOfName {
  Language names;
  std::set<std::string_view> matched;
};

std::vector<KindOfName> split_by_pattern(std::vector<KindOfName> kinds, std::string_view pattern,
                                         Schema& schema) {
  std::vector<KindOfName> parts;
  for (auto& [names, matched] : kinds) {
    parts.push_back({schema.patterns().without_matches(names, pattern), matched});
    matched.insert(pattern);
    parts.push_back({intersection(names, schema.patterns().matches_of(pattern), schema.budget()), matched});
  }
  std::erase_if(parts, [](const KindOfName& part) { return part.names.is_empty(); });
  if (parts.size() > kMaxKindsOfName) {
    throw Error(R"(it is too complex: "patternProperties" tell more than {} kinds of name apart)",
                kMaxKindsOfName);
  }
  return parts;
}

// The bounds on an object's size, less its required properties.
struct OptionalMembers {
  OptionalMembers(Count size, const std::vector<ObjectShape::Property>& properties) {
    const int num_required = std::ranges::count(properties, true, &ObjectShape::Property::is_required);
    num_listed = static_cast<int>(properties.size()) - num_required;
    min = std::max(size.min - num_required, 0);
    max = size.max == kUnbounded ? kUnbounded : size.max - num_required;
  }

  // The listed ones are counted up to this.
  int last_count() const { return max < num_listed ? max : std::min(min, num_listed); }

  // Unlisted names may repeat, so they are sure to count only once.
  int room_for_others(int count) const {
    if (count + 1 < min) return 0;
    return max == kUnbounded ? max : max - (max < num_listed ? count : num_listed);
  }

  int num_listed;
  int min;
  int max;
};

}  // namespace

// Listed properties come in the notation's order, and others after them. Where the object's size has bounds,
// there are nodes for each count of the optional ones so far.
Node JsonRules::object_rule(const ObjectShape& object) {
  const Notation& notation = scalars_.notation();
  const std::string_view quote = notation.key_quote();
  std::vector<ObjectShape::Property> properties = properties_of(object);
  notation.put_in_order(properties);
  const OptionalMembers optional(object.size, properties);
  if (optional.max < optional.min) return grammar_.add();
  const Node brace = grammar_.text("}", Grammar::kReturn);
  const Node close = scalars_.space(brace);

  const Node other = grammar_.add();
  for (const auto& [name, value] :
       others_of(object, notation.free_keys(grammar_.budget()), notation.escapes())) {
    if (optional.min > optional.num_listed + 1) {
      throw Error(R"("minProperties" is supported only up to one more than the listed properties)");
    }
    grammar_.link(other, grammar_.text(quote, grammar_.call(name, after_name(value, Grammar::kReturn))));
  }
  const int last_count = optional.last_count();
  std::vector<Node> others;
  std::vector<Node> names;  // past the opening quote, so that white space is followed on one path only
  for (int count = 0; count <= last_count; ++count) {
    others.push_back(repeated({0, optional.room_for_others(count)}, other, close));
    names.push_back(grammar_.add());
  }

  bool has_all_required = true;
  const auto member = [&](int count) {
    const Node listed = grammar_.text(quote, names[count]);
    return has_all_required ? grammar_.either({listed, others[count]}) : listed;
  };
  const auto or_end = [&](Node more, int count, Node end) {
    return has_all_required && count >= optional.min ? grammar_.either({more, end}) : more;
  };
  for (const auto& [text, value, is_required] : std::views::reverse(properties)) {
    for (int count = 0; count <= last_count && (is_required || count < optional.max); ++count) {
      const int next = is_required ? count : std::min(count + 1, last_count);
      const Node after = or_end(scalars_.comma(member(next)), next, close);
      const Node own = grammar_.text(notation.spell_key(text), after_name(value, after));
      names[count] = is_required ? own : grammar_.either({own, names[count]});
    }
    has_all_required &= !is_required;
  }
  return grammar_.text("{", scalars_.space(or_end(member(0), 0, brace)));
}

Node JsonRules::after_name(const AllOf& value, Node next) {
  const Notation& notation = scalars_.notation();
  const Node spaced = grammar_.up_to(notation.is_json() ? 1 : 0, " ", grammar_.call(rule_for(value), next));
  return grammar_.text(notation.key_quote(), grammar_.text(":", spaced));
}

std::vector<ObjectShape::Property> JsonRules::properties_of(const ObjectShape& object) {
  std::vector<ObjectShape::Property> properties;
  for (ObjectShape::Property property : object.properties) {
    if (!is_valid(schema_, object.names, property.name, Reading::surely)) property.value = no_value();
    if (property.value == no_value() && !property.is_required) continue;
    count_rivals(to_text(property.name), property.value);
    properties.push_back(std::move(property));
  }
  return properties;
}

std::vector<JsonRules::Others> JsonRules::others_of(const ObjectShape& object, const Language& possible,
                                                    Escapes escapes) {
  std::set<std::string_view> patterns;
  for (const ObjectShape::Clause& clause : object.clauses) {
    patterns.insert(clause.patterns.begin(), clause.patterns.end());
  }
  const auto is_possible = [](const ObjectShape::Property& property) { return property.value != no_value(); };
  const bool takes_any =
      object.writes_any_name() || object.size.min > std::ranges::count_if(object.properties, is_possible);
  if (!takes_any && patterns.empty()) return {};

  Budget& budget = grammar_.budget();
  std::vector<KindOfName> kinds = {{possible}};
  for (const std::string_view pattern : patterns) {
    kinds = split_by_pattern(std::move(kinds), pattern, schema_);
  }
  std::vector<std::string> listed(object.properties.size());
  std::ranges::transform(object.properties, listed.begin(), &ObjectShape::Property::name);

  std::vector<Others> others;
  for (const KindOfName& kind : kinds) {
    AllOf value =
        object.other_value([&](std::string_view pattern) { return kind.matched.contains(pattern); });
    if (value == no_value() || (kind.matched.empty() && !takes_any)) continue;
    count_rivals("a property's name", object.names);
    count_rivals("an unlisted property", value);
    const Language unlisted = difference(kind.names, Language::of_texts(listed, budget), budget);
    others.push_back({name_rule(object.names, unlisted, escapes), std::move(value)});
  }
  return others;
}

Node JsonRules::name_rule(const AllOf& names, const Language& possible, Escapes escapes) {
  const Node rule = grammar_.add();
  for (const Shape& shape : shapes_of(names)) {
    if ((shape.types & kString) == 0) continue;
    const Language valid = intersection(possible, strings_of(shape), grammar_.budget());
    grammar_.link(rule, scalars_.characters(valid, shape.string.length, escapes, Grammar::kReturn));
  }
  return rule;
}

}  // namespace moraine::grammar
