#include "text/grammar/subtraction.h"

#include <algorithm>

#include "base/json.h"
#include "text/grammar/validation.h"

namespace moraine::grammar {
namespace {

class Subtraction {
 public:
  Subtraction(Schema& schema, Shape ours, const Shape& theirs,
              const std::function<bool(const AllOf&)>& may_exist)
      : schema_(schema),
        patterns_(schema.patterns()),
        ours_(std::move(ours)),
        theirs_(theirs),
        may_exist_(may_exist) {}

  Shapes ways() && {
    if (ours_.values) {
      add_constants(*ours_.values);
      return std::move(ways_);
    }
    const Types shared = ours_.types & theirs_.types;
    if (shared != ours_.types) way(ours_.types & ~shared);
    add_constants(constants_of(shared));
    if (theirs_.values) {
      add_unlisted(shared);
      return std::move(ways_);
    }
    if ((shared & kNumber) != 0) add_numbers(shared & kNumber);
    if ((shared & kString) != 0) add_strings();
    if ((shared & kArray) != 0) add_arrays();
    if ((shared & kObject) != 0) add_objects();
    return std::move(ways_);
  }

 private:
  // A copy of ours, for the caller to narrow.
  Shape& way(Types types) {
    schema_.budget().spend(ours_.weight());
    Shape& added = ways_.emplace_back(ours_);
    added.types = types;
    return added;
  }

  bool has_enough() const { return ways_.size() >= kMaxWaysToDiffer; }

  void add_constants(std::vector<const Json*> values) {
    std::erase_if(values,
                  [&](const Json* value) { return is_valid(schema_, theirs_, *value, Reading::possibly); });
    if (!values.empty()) ways_.push_back({.types = ours_.types, .values = std::move(values)});
  }

  // Values that their "enum" does not have.
  void add_unlisted(Types shared) {
    std::set<long double> numbers;
    std::set<std::string> strings;
    int largest = 0;  // of the arrays and objects
    for (const Json* value : *theirs_.values) {
      schema_.budget().spend(1);
      if (value->is_number()) numbers.insert(value->get<long double>());
      if (value->is_string()) strings.insert(value->get<std::string>());
      if (value->is_structured()) largest = std::max<int>(largest, value->size());
    }
    if ((shared & kString) != 0) way(kString).string.text.forbidden_texts.merge(strings);
    if ((shared & kArray) != 0) way(kArray).array.size.narrow({.min = largest + 1});
    if ((shared & kObject) != 0) way(kObject).object.size.narrow({.min = largest + 1});
    if ((shared & kNumber) == 0) return;
    for (const long double number : numbers) {
      way(shared & kNumber).number.lower_max({number, true});
      ours_.number.raise_min({number, true});
    }
    way(shared & kNumber);
  }

  void add_numbers(Types types) {
    if (const auto& min = theirs_.number.min) way(types).number.lower_max({min->value, !min->is_exclusive});
    if (const auto& max = theirs_.number.max) way(types).number.raise_min({max->value, !max->is_exclusive});
  }

  // Nobody wants a value that differs only by being longer than `useful`.
  static std::vector<Count> counts_outside(Count theirs, Count ours, int useful) {
    std::vector<Count> counts;
    if (theirs.min > ours.min) counts.push_back({.max = theirs.min - 1});
    if (theirs.max < ours.max && theirs.max < useful) counts.push_back({.min = theirs.max + 1});
    return counts;
  }

  void add_strings() {
    constexpr int kUsefulLength = 256;
    for (const Count length : counts_outside(theirs_.string.length, ours_.string.length, kUsefulLength)) {
      way(kString).string.length.narrow(length);
    }
    for (const std::string& pattern : theirs_.string.text.patterns) {
      if (!ours_.string.text.patterns.contains(pattern)) {
        way(kString).string.text.forbidden_patterns.insert(pattern);
      }
    }
  }

  // What is left of a value of ours if it fails one of their terms.
  std::vector<AllOf> failing(const AllOf& ours, const AllOf& theirs) {
    std::vector<AllOf> values;
    for (const Term term : theirs) {
      AllOf value = ours;
      add_term(value, {term.schema, !term.is_negated});
      if (may_exist_(value)) values.push_back(std::move(value));
    }
    return values;
  }

  void add_arrays() {
    const ArrayShape& ours = ours_.array;
    for (const Count size : counts_outside(theirs_.array.size, ours.size, kUnbounded)) {
      way(kArray).array.size.narrow(size);
    }
    const size_t num_first = std::max(ours.first_items.size(), theirs_.array.first_items.size());
    for (size_t index = 0; index <= num_first && !has_enough(); ++index) {
      for (AllOf& item : failing(ours.item(index), theirs_.array.item(index))) {
        ArrayShape& array = way(kArray).array;
        array.size.narrow({.min = static_cast<int>(index) + 1});
        // Items can be kept unique only if they are all alike.
        (array.is_unique && num_first == 0 ? array.other_items : array.single_out(index)) = std::move(item);
      }
    }
  }

  // Once a way has a property missing, or there, the later ones need not, so that few are open at once.
  void add_objects() {
    ObjectShape& ours = ours_.object;
    const ObjectShape& theirs = theirs_.object;
    for (const ObjectShape::Property& property : theirs.properties) {
      if (!property.is_required || ours.may_write(property.name, patterns_)) continue;
      ours.forbid(property.name, patterns_);
      ours_.types = kObject;
      return ways_.push_back(std::move(ours_));
    }
    for (const ObjectShape::Property& property : theirs.properties) {
      const ObjectShape::Property* own = ours.find(property.name);
      if (!property.is_required || (own != nullptr && own->is_required) || has_enough()) continue;
      way(kObject).object.forbid(property.name, patterns_);
      ours.require(property.name, patterns_);
    }
    for (ObjectShape::Property& property : ours.properties) {
      if (property.value != no_value() && !has_enough()) add_objects_by(property);
    }
    for (const Count size :
         counts_outside(theirs.size, ours.size, std::max<int>(ours.properties.size(), 1))) {
      way(kObject).object.size.narrow(size);
    }
    if (std::ranges::all_of(ours.properties, [](const auto& one) { return one.value == no_value(); })) {
      add_maps();
    }
  }

  void add_objects_by(ObjectShape::Property& property) {
    const bool has_their_name = is_valid(schema_, theirs_.object.names, property.name, Reading::possibly);
    const AllOf theirs = has_their_name ? theirs_.object.value_of(property.name, patterns_) : no_value();
    for (AllOf& value : failing(property.value, theirs)) {
      way(kObject).object.declare(property.name, patterns_) = {property.name, std::move(value), true};
    }
    if (theirs == no_value()) property.value = no_value();
  }

  // Ours lists nothing, so it has some property, and each fails what they ask of unlisted ones.
  void add_maps() {
    for (const auto& [patterns, is_for_matches, value] : theirs_.object.clauses) {
      if (is_for_matches || has_enough()) continue;
      ObjectShape& map = way(kObject).object;
      map.size.narrow({.min = 1});
      for (const ObjectShape::Property& listed : theirs_.object.properties) {
        map.forbid(listed.name, patterns_);
      }
      for (const std::string_view pattern : patterns) {
        map.clauses.push_back({{pattern}, true, no_value().front()});
      }
      map.clauses.push_back({{}, false, {value.schema, !value.is_negated}});
    }
  }

  Schema& schema_;
  Patterns& patterns_;
  Shape ours_;
  const Shape& theirs_;
  const std::function<bool(const AllOf&)>& may_exist_;
  Shapes ways_;
};

}  // namespace

Shapes subtract(Schema& schema, Shape ours, const Shape& theirs,
                const std::function<bool(const AllOf&)>& may_exist) {
  return Subtraction(schema, std::move(ours), theirs, may_exist).ways();
}

}  // namespace moraine::grammar
