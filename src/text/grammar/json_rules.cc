#include "text/grammar/json_rules.h"

#include <algorithm>
#include <ranges>

#include "base/json.h"

namespace moraine::grammar {

JsonRules::JsonRules(ScalarRules& scalars, const Json& root)
    : scalars_(scalars),
      grammar_(scalars.grammar()),
      schema_(root, grammar_.budget()),
      alternatives_(schema_) {}

Language JsonRules::strings_of(const Shape& shape) {
  if (!shape.values) return schema_.patterns().texts_of(shape.string.text);
  std::vector<std::string> strings;
  for (const Json* value : *shape.values) {
    if (value->is_string()) strings.push_back(*value);
  }
  return Language::of_texts(strings, grammar_.budget());
}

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
  for (const Shape& shape : shapes_of(value)) {
    grammar_.budget().spend(1);
    if ((shape.types & kString) == 0 || shape.values) continue;
    strings.insert(shape.string);
    patterns.insert(shape.string.text);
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
    if (grammar_.is_dead(entry->second) && !all.empty() && all.front().schema->is_object()) {
      throw Error("no value satisfies it (at {:.200})", schema_.place_of(*all.front().schema));
    }
  }
  throw Error("no value satisfies it");
}

void JsonRules::compile(const Value& value, Node rule) {
  std::vector<std::string> literals;
  for (const Shape& shape : shapes_of(value.all)) {
    const Types types = shape.types & value.types;
    for (const Json* listed : shape.values.value_or(constants_of(types))) {
      if ((types & type_of(*listed)) != 0) literals.push_back(scalars_.notation().spell_value(*listed));
    }
    if (shape.values) continue;
    if ((types & kNumber) != 0) grammar_.link(rule, scalars_.number_rule(shape.number, types & kNumber));
    if ((types & kString) != 0) {
      grammar_.link(rule,
                    scalars_.string_rule(shape.string, schema_.patterns(), scalars_.notation().escapes()));
    }
    if ((types & kArray) != 0) grammar_.link(rule, array_rule(shape.array));
    if ((types & kObject) != 0) grammar_.link(rule, object_rule(shape.object));
  }
  grammar_.link(rule, grammar_.one_of(std::move(literals), Grammar::kReturn));
}

// The rule `element` once or more, with commas between.
Node JsonRules::repeated(Count count, Node element, Node close) {
  if (count.max < 1) return grammar_.add();
  const Node after = grammar_.either({grammar_.step(Edge::Kind::leave, count.min - 1, close)});
  const Node first = grammar_.call(element, after);
  const Node comma = scalars_.comma(first);
  grammar_.link(after, count.max == kUnbounded
                           ? grammar_.step(Edge::Kind::tally, std::max(count.min - 1, 0), comma)
                           : grammar_.step(Edge::Kind::count, count.max - 1, comma));
  return first;
}

}  // namespace moraine::grammar
