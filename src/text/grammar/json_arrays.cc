#include <algorithm>

#include "base/json.h"
#include "text/grammar/json_rules.h"

namespace moraine::grammar {

Node JsonRules::array_rule(const ArrayShape& array) {
  const Node bracket = grammar_.text("]", Grammar::kReturn);
  const Node close = scalars_.space(bracket);
  const Node item = array.is_unique && array.size.max > 1 ? unique_items(array, close) : items(array, close);
  return grammar_.text("[", scalars_.space(array.size.min == 0 ? grammar_.either({item, bracket}) : item));
}

Node JsonRules::items(const ArrayShape& array, Node close) {
  const auto [min, max] = array.size;
  const int num_first = std::min<int>(array.first_items.size(), max);
  count_rivals("an item", array.other_items);
  Node item = repeated({min - num_first, max == kUnbounded ? max : max - num_first},
                       rule_for(array.other_items), close);
  for (int index = num_first - 1; index >= 0; --index) {
    count_rivals(fmt::format("item {}", index), array.first_items[index]);
    const Node after = grammar_.either({scalars_.comma(item)});
    if (index + 1 >= min) grammar_.link(after, close);
    item = grammar_.call(rule_for(array.first_items[index]), after);
  }
  return item;
}

// The Matcher keeps the items apart, by the marks.
Node JsonRules::unique_items(const ArrayShape& array, Node close) {
  const auto is_flat = [](const Shape& shape) { return (shape.types & (kArray | kObject)) == 0; };
  if (!array.first_items.empty() || !std::ranges::all_of(shapes_of(array.other_items), is_flat)) {
    constexpr std::string_view kComplaint =
        R"("uniqueItems" is supported only where all "items" are strings, numbers or booleans)";
    if (array.other_items.empty()) throw Error("{}", kComplaint);
    schema_.fail(*array.other_items.front().schema, kComplaint);
  }
  count_rivals("an item", array.other_items);
  const Node end = grammar_.marked(Mark::unique_item_end, Grammar::kReturn);
  return repeated(array.size,
                  grammar_.marked(Mark::unique_item_start, grammar_.call(unique_item_rule(array), end)),
                  close);
}

// With one spelling for each value.
Node JsonRules::unique_item_rule(const ArrayShape& array) {
  const Notation& notation = scalars_.notation();
  const Node rule = grammar_.add();
  Types unlisted = 0;
  std::vector<const Json*> listed;
  for (const Shape& shape : shapes_of(array.other_items)) {
    std::ranges::copy(shape.values.value_or(constants_of(shape.types)), std::back_inserter(listed));
    if (shape.values) continue;
    unlisted |= shape.types & (kNumber | kString);
    for (const Types type : {kInteger, kFraction}) {
      if ((shape.types & type) != 0) grammar_.link(rule, scalars_.number_rule(shape.number, type));
    }
    if ((shape.types & kString) == 0) continue;
    const Escapes escapes = notation.is_json() ? Escapes::shortest : Escapes::none;
    grammar_.link(rule, scalars_.string_rule(shape.string, schema_.patterns(), escapes));
  }
  std::set<long double> numbers;
  std::set<std::string> literals;
  for (const Json* value : listed) {
    if (value->is_number_float() && (unlisted & type_of(*value)) != 0) continue;
    if (!value->is_number() || numbers.insert(value->get<long double>()).second) {
      literals.insert(notation.spell_value(*value));
    }
  }
  if (unlisted == 0 && std::ssize(literals) < array.size.min) return grammar_.add();
  grammar_.link(rule, grammar_.one_of({literals.begin(), literals.end()}, Grammar::kReturn));
  return rule;
}

}  // namespace moraine::grammar
