#include "text/grammar/validation.h"

#include <algorithm>
#include <span>

#include "base/json.h"

namespace moraine::grammar {
namespace {

class Validator {
 public:
  Validator(Schema& schema, Reading reading, int depth = 0)
      : schema_(schema), budget_(schema.budget()), reading_(reading), depth_(depth) {
    if (depth > kMaxNesting) {
      throw Error(R"("not", "oneOf" and "if" run in a circle or nest deeper than {} levels)", kMaxNesting);
    }
  }

  bool accepts(const AllOf& all, const Json& value) const {
    return std::ranges::any_of(schema_.shapes_of(all, reading_),
                               [&](const Shape& shape) { return accepts(shape, value); });
  }

  bool accepts(const Shape& shape, const Json& value) const {
    const auto is_it = [&](const Json* listed) { return is_same_value(*listed, value, budget_); };
    return (!shape.values || std::ranges::any_of(*shape.values, is_it)) && accepts_if_listed(shape, value);
  }

  bool accepts_if_listed(const Shape& shape, const Json& value) const {
    const std::vector<const Json*> excluded = shape.all_excluded();
    budget_.spend(1 + excluded.size());
    const auto holds = [&](const Conditional& conditional) { return follows(conditional, value); };
    const auto has_it = [&](const Json* other) { return fits(other, value, opposite(reading_)); };
    return (shape.types & type_of(value)) != 0 && fits_its_type(shape, value) &&
           std::ranges::all_of(std::span(shape.conditionals).subspan(shape.num_decided), holds) &&
           std::ranges::none_of(excluded, has_it);
  }

 private:
  bool fits(const Json* part, const Json& value, Reading reading) const {
    return Validator(schema_, reading, depth_ + 1).accepts(AllOf{part}, value);
  }

  // Only a sure shape has any.
  bool follows(const Conditional& conditional, const Json& value) const {
    const auto& [condition, property, then, otherwise] = conditional;
    if (property == nullptr) {
      return (!fits(condition, value, Reading::possibly) || fits(then, value, reading_)) &&
             (fits(condition, value, Reading::surely) || fits(otherwise, value, reading_));
    }
    budget_.spend((1 + then->size()) * (1 + value.size()));
    if (!value.contains(*property)) return true;
    const auto is_there = [&](const Json& name) {
      return value.contains(name.get_ref<const std::string&>());
    };
    return then->is_array() ? std::ranges::all_of(*then, is_there) : fits(then, value, reading_);
  }

  bool fits_its_type(const Shape& shape, const Json& value) const {
    if (value.is_number()) return shape.number.contains(value.get<long double>());
    if (value.is_array()) return accepts(shape.array, value);
    if (value.is_object()) return accepts(shape.object, value);
    if (!value.is_string()) return true;
    const std::u32string text = code_points(value.get_ref<const std::string&>());
    budget_.spend(text.size());
    return shape.string.length.contains(text.size()) &&
           schema_.patterns().texts_of(shape.string.text).contains(text);
  }

  bool accepts(const ArrayShape& array, const Json& items) const {
    for (auto item = items.begin(); item != items.end(); ++item) {
      const auto is_it = [&](const Json& earlier) { return is_same_value(earlier, *item, budget_); };
      if (array.is_unique && std::any_of(items.begin(), item, is_it)) return false;
      if (!accepts(array.item(item - items.begin()), *item)) return false;
    }
    return array.size.contains(items.size());
  }

  bool accepts(const ObjectShape& object, const Json& value) const {
    budget_.spend((object.properties.size() + object.clauses.size()) * (1 + value.size()));
    const auto is_missing = [&](const ObjectShape::Property& property) {
      return property.is_required && !value.contains(property.name);
    };
    return object.size.contains(value.size()) && std::ranges::none_of(object.properties, is_missing) &&
           std::ranges::all_of(value.get_ref<const Json::object_t&>(), [&](const auto& member) {
             return accepts(object.names, member.first) &&
                    accepts(object.value_of(member.first, schema_.patterns()), member.second);
           });
  }

  Schema& schema_;
  Budget& budget_;
  Reading reading_;
  int depth_;
};

// Looks for what tells two values apart, down to some levels inside them.
class Contrast {
 public:
  Contrast(Schema& schema, int levels) : schema_(schema), patterns_(schema.patterns()), levels_(levels) {}

  bool separates(const Shape& ours, const Shape& theirs) const {
    schema_.budget().spend(1);
    const auto shares = [&](Types types) { return (ours.types & theirs.types & types) != 0; };
    if (shares(kAnyType) && (ours.values || theirs.values)) {
      return std::ranges::none_of(ours.values ? *ours.values : *theirs.values, [&](const Json* value) {
        return is_valid(schema_, theirs, *value, Reading::possibly) &&
               is_valid(schema_, ours, *value, Reading::surely);
      });
    }
    return !shares(kNull | kBoolean) &&
           (!shares(kNumber) || ours.number.lies_below(theirs.number) ||
            theirs.number.lies_below(ours.number)) &&
           (!shares(kString) || separates(ours.string, theirs.string)) &&
           (!shares(kArray) || separates(ours.array, theirs.array)) &&
           (!shares(kObject) || separates(ours.object, theirs.object));
  }

 private:
  bool separates(const AllOf& ours, const AllOf& theirs) const {
    if (ours == no_value() || theirs == no_value()) return true;
    if (levels_ == 0 || theirs.empty() || ours == theirs) return false;
    const Contrast inner(schema_, levels_ - 1);
    return std::ranges::all_of(schema_.shapes_of(ours, Reading::surely), [&](const Shape& one) {
      return std::ranges::all_of(schema_.shapes_of(theirs, Reading::possibly),
                                 [&](const Shape& other) { return inner.separates(one, other); });
    });
  }

  bool separates(const StringShape& ours, const StringShape& theirs) const {
    return !ours.length.overlaps(theirs.length) ||
           (!theirs.text.patterns.empty() &&
            intersection(patterns_.texts_of(ours.text), patterns_.texts_of(theirs.text), schema_.budget())
                .is_empty());
  }

  bool separates(const ArrayShape& ours, const ArrayShape& theirs) const {
    return !ours.size.overlaps(theirs.size) ||
           (std::max(ours.size.min, theirs.size.min) > 0 && separates(ours.item(0), theirs.item(0)));
  }

  bool separates(const ObjectShape& ours, const ObjectShape& theirs) const {
    const auto tells_apart = [&](const ObjectShape::Property& property) {
      schema_.budget().spend(1);
      return property.is_required &&
             separates(ours.value_of(property.name, patterns_), theirs.value_of(property.name, patterns_));
    };
    return !ours.size.overlaps(theirs.size) || std::ranges::any_of(ours.properties, tells_apart) ||
           std::ranges::any_of(theirs.properties, tells_apart);
  }

  Schema& schema_;
  Patterns& patterns_;
  int levels_;
};

}  // namespace

bool is_valid(Schema& schema, const AllOf& all, const Json& value, Reading reading) {
  return Validator(schema, reading).accepts(all, value);
}

bool is_valid(Schema& schema, const Shape& shape, const Json& value, Reading reading) {
  return Validator(schema, reading).accepts(shape, value);
}

std::vector<const Json*> valid_values(Schema& schema, const Shape& shape) {
  const Validator validator(schema, Reading::surely);
  std::vector<const Json*> values = *shape.values;
  std::erase_if(values, [&](const Json* value) { return !validator.accepts_if_listed(shape, *value); });
  return values;
}

// Most branches differ in a tag, so the search goes deep only where it has to.
bool are_disjoint(Schema& schema, const Shape& ours, const Shape& theirs) {
  constexpr int kMaxLevels = 4;
  return Contrast(schema, 1).separates(ours, theirs) || Contrast(schema, kMaxLevels).separates(ours, theirs);
}

}  // namespace moraine::grammar
