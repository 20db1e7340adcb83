#include "text/grammar/json_rules.h"

#include <algorithm>
#include <ranges>

#include "base/json.h"

namespace moraine::grammar {
namespace {

constexpr int kMaxIndentation = 32;
constexpr Node kReturn = Grammar::kReturn;

}  // namespace

ScalarRules::ScalarRules(Grammar& grammar, Notation notation)
    : grammar_(grammar),
      notation_(notation),
      forbidden_(notation.forbidden_strings(grammar.budget())),
      space_rule_(grammar.either({grammar.text(" ", kReturn),
                                  grammar.text("\n", grammar.up_to(kMaxIndentation, "\t ", kReturn))})) {}

Node ScalarRules::space(Node next) {
  return notation_.is_json() ? grammar_.either({next, grammar_.call(space_rule_, next)}) : next;
}

Node ScalarRules::number_rule(const NumberRange& range, Types types) {
  if (const auto known = numbers_.find({range, types}); known != numbers_.end()) return known->second;
  const auto rule_of = [&](const Language& numbers) {
    return spell(grammar_, numbers, {}, Escapes::none, kReturn);
  };
  const Node rule = rule_of(integers_in(range, grammar_.budget()));
  return numbers_[{range, types}] =
             types == kInteger ? rule
                               : grammar_.either({rule, rule_of(fractions_in(range, grammar_.budget()))});
}

Node ScalarRules::string_rule(const StringShape& string, Schema& schema) {
  if (const auto known = strings_.find(string); known != strings_.end()) return known->second;
  const Node inside = characters(schema.matches_of(string), string.length, notation_.escapes(),
                                 grammar_.text(notation_.quote(), kReturn));
  return strings_[string] = grammar_.text(notation_.quote(), inside);
}

Node ScalarRules::characters(const Language& language, Count length, Escapes escapes, Node next) {
  return spell(grammar_, difference(language, forbidden_, grammar_.budget()), length, escapes, next);
}

JsonRules::JsonRules(ScalarRules& scalars, const Json& root)
    : scalars_(scalars), grammar_(scalars.grammar()), schema_(root, grammar_.budget()) {}

Node JsonRules::rule_for(const AllOf& all, Types types) {
  const auto [entry, is_new] = rules_.try_emplace({all, types});
  if (is_new) {
    entry->second = grammar_.add();
    asked_for_.push_back(&*entry);
  }
  return entry->second;
}

void JsonRules::count_rivals(const std::string& place, const AllOf& value) {
  auto& [strings, patterns] = rivals_[place];
  for (const Shape& shape : schema_.shapes_of(value)) {
    grammar_.budget().spend(1);
    if ((shape.types & kString) == 0 || shape.values) continue;
    strings.insert(shape.string);
    patterns.insert(shape.string.patterns);
  }
  if (strings.size() > kMaxRivalStrings || patterns.size() > kMaxRivalPatterns) {
    throw Error(
        "it is too ambiguous: {:.100} may be more than {} kinds of string, or have more than {} patterns",
        place, kMaxRivalStrings, kMaxRivalPatterns);
  }
}

void JsonRules::finish(Node rule) {
  // NOLINTNEXTLINE(modernize-loop-convert): compiling one value asks for more
  for (size_t i = 0; i < asked_for_.size(); ++i) compile(asked_for_[i]->first, asked_for_[i]->second);
  grammar_.prune();
  if (!grammar_.is_dead(rule)) return;
  // The last one is the innermost, and so the likeliest cause.
  for (const auto* entry : std::views::reverse(asked_for_)) {
    const AllOf& all = entry->first.all;
    if (grammar_.is_dead(entry->second) && !all.empty() && all.front()->is_object()) {
      throw Error("no value satisfies it (at {:.200})", schema_.place_of(*all.front()));
    }
  }
  throw Error("no value satisfies it");
}

void JsonRules::compile(const Value& value, Node rule) {
  schema_.require_exclusive_branches(value.all);
  std::vector<std::string> literals;
  for (const Shape& shape : schema_.shapes_of(value.all)) {
    const Types types = shape.types & value.types;
    if (shape.values) {
      for (const Json* listed : schema_.valid_values(shape)) {
        if ((types & type_of(*listed)) != 0) literals.push_back(scalars_.notation().spell_value(*listed));
      }
      continue;
    }
    if ((types & kNull) != 0) literals.emplace_back("null");
    if ((types & kBoolean) != 0) literals.insert(literals.end(), {"true", "false"});
    if ((types & kNumber) != 0) grammar_.link(rule, scalars_.number_rule(shape.number, types & kNumber));
    if ((types & kString) != 0) grammar_.link(rule, scalars_.string_rule(shape.string, schema_));
    if ((types & kArray) != 0) grammar_.link(rule, array_rule(shape.array));
    if ((types & kObject) != 0) grammar_.link(rule, object_rule(shape.object));
  }
  grammar_.link(rule, grammar_.one_of(std::move(literals), kReturn));
}

// One element or more, with commas between them. `element(next)` adds one.
Node JsonRules::repeated(Count count, Node close, const auto& element) {
  if (count.max < 1) return grammar_.add();
  const Node after = grammar_.either({grammar_.step(Edge::Kind::leave, count.min - 1, close)});
  const Node first = element(after);
  const Node comma = grammar_.text(",", scalars_.space(first));
  grammar_.link(after, count.max == kUnbounded
                           ? grammar_.step(Edge::Kind::tally, std::max(count.min - 1, 0), comma)
                           : grammar_.step(Edge::Kind::count, count.max - 1, comma));
  return first;
}

Node JsonRules::array_rule(const ArrayShape& array) {
  const auto [min, max] = array.size;
  if (min > max) return grammar_.add();
  count_rivals("an item", array.other_items);
  for (size_t i = 0; i < array.first_items.size(); ++i) {
    count_rivals(fmt::format("item {}", i), array.first_items[i]);
  }
  const Node bracket = grammar_.text("]", kReturn);
  const Node close = scalars_.space(bracket);
  const int num_first = std::min<int>(array.first_items.size(), max);
  Node item = repeated({min - num_first, max == kUnbounded ? max : max - num_first}, close,
                       [&](Node next) { return grammar_.call(rule_for(array.other_items), next); });
  for (int index = num_first - 1; index >= 0; --index) {
    const Node after = grammar_.either({grammar_.text(",", scalars_.space(item))});
    if (index + 1 >= min) grammar_.link(after, close);
    item = grammar_.call(rule_for(array.first_items[index]), after);
  }
  return grammar_.text("[", scalars_.space(min == 0 ? grammar_.either({item, bracket}) : item));
}

// Listed properties come in the notation's order, and others after them.
Node JsonRules::object_rule(const ObjectShape& object) {
  if (object.size.min > object.size.max) return grammar_.add();
  const Notation& notation = scalars_.notation();
  const std::string_view quote = notation.key_quote();
  std::vector<ObjectShape::Property> properties = properties_of(object);
  notation.put_in_order(properties);
  const Node brace = grammar_.text("}", kReturn);
  const Node close = scalars_.space(brace);
  const auto after_name = [&](const AllOf& value, Node next) {
    const Node spaced = grammar_.up_to(notation.is_json() ? 1 : 0, " ", grammar_.call(rule_for(value), next));
    return grammar_.text(quote, grammar_.text(":", spaced));
  };

  Node other = grammar_.add();
  if (object.writes_others()) {
    const int room =
        object.size.max - (object.size.max == kUnbounded ? 0 : static_cast<int>(properties.size()));
    other = repeated({0, room}, close, [&](Node next) {
      const Language any = notation.free_keys(grammar_.budget());
      return grammar_.text(
          quote, other_name(object, any, notation.escapes(), after_name(object.other_values, next)));
    });
  }
  Node name = grammar_.add();  // past its opening quote, so that white space is followed on one path only
  bool may_close = true;
  for (const auto& [text, value, is_required] : std::views::reverse(properties)) {
    const Node member = grammar_.either({grammar_.text(quote, name)});
    if (may_close) grammar_.link(member, other);
    const Node after = grammar_.either({grammar_.text(",", scalars_.space(member))});
    if (may_close) grammar_.link(after, close);
    const Node own = grammar_.text(notation.spell_key(text), after_name(value, after));
    name = is_required ? own : grammar_.either({own, name});
    may_close &= !is_required;
  }
  const Node first = grammar_.either({grammar_.text(quote, name)});
  if (may_close) grammar_.link(first, other);
  if (may_close && object.size.min == 0) grammar_.link(first, brace);
  return grammar_.text("{", scalars_.space(first));
}

std::vector<ObjectShape::Property> JsonRules::properties_of(const ObjectShape& object) {
  static const Json nothing = false;
  std::vector<ObjectShape::Property> properties = object.properties;
  for (ObjectShape::Property& property : properties) {
    if (!schema_.accepts(object.names, property.name)) property.value = {&nothing};
    count_rivals(to_text(property.name), property.value);
  }
  if (object.writes_others()) {
    count_rivals("a property's name", object.names);
    count_rivals("an unlisted property", object.other_values);
  }
  // Other names may repeat, so they are sure to count only once.
  const auto num_required = std::ranges::count(properties, true, &ObjectShape::Property::is_required);
  if (object.size.min > std::max<int64_t>(num_required, 1)) {
    throw Error(R"("minProperties" is supported only up to 1, or to the number of required properties)");
  }
  if (object.size.max < std::ssize(properties)) {
    throw Error(R"("maxProperties" is not supported below the number of listed properties)");
  }
  return properties;
}

Node JsonRules::other_name(const ObjectShape& object, const Language& possible, Escapes escapes, Node next) {
  Budget& budget = grammar_.budget();
  std::vector<std::string> listed(object.properties.size());
  std::ranges::transform(object.properties, listed.begin(), &ObjectShape::Property::name);
  const Language unlisted = difference(possible, Language::of_texts(listed, budget), budget);

  schema_.require_exclusive_branches(object.names);
  const Node rule = grammar_.add();
  for (const Shape& shape : schema_.shapes_of(object.names)) {
    if ((shape.types & kString) == 0) continue;
    const Language names = intersection(unlisted, schema_.strings_of(shape), budget);
    grammar_.link(rule, scalars_.characters(names, shape.string.length, escapes, kReturn));
  }
  return grammar_.call(rule, next);
}

}  // namespace moraine::grammar
