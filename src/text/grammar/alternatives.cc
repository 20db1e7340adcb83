#include "text/grammar/alternatives.h"

#include <algorithm>
#include <utility>

#include "base/json.h"
#include "text/grammar/subtraction.h"
#include "text/grammar/validation.h"

namespace moraine::grammar {
namespace {

// How far to look into values, and into a "not" inside a "not".
constexpr int kMaxLookDepth = 4;

void append_shapes(Shapes& shapes, Shapes more) { std::ranges::move(more, std::back_inserter(shapes)); }

}  // namespace

const Shapes& Alternatives::of(const AllOf& all) {
  const Shapes& shapes = plain_shapes(all);
  if (!shapes.empty() || all.size() != 1 || all.front().is_negated) return shapes;
  for (Shape shape : schema_.shapes_of(all, Reading::surely)) {
    const std::vector<Branch> branches = std::exchange(shape.branches, {});
    const std::vector<const Json*> excluded = std::exchange(shape.excluded, {});
    if (made_plain({shape}).empty()) continue;
    if (!branches.empty()) {
      schema_.fail(*branches.back().list,
                   R"(a value may fit both of two branches of "oneOf"; use "anyOf", or give each a required )"
                   R"(property with a "const")");
    }
    // To rule out whole types is a way to say that a property must be absent.
    if (!excluded.empty() && (excluded.back()->size() != 1 || !excluded.back()->contains("type"))) {
      schema_.fail(*excluded.back(), R"(no value was found that "not" leaves)");
    }
  }
  return shapes;
}

const Shapes& Alternatives::plain_shapes(const AllOf& all) {
  schema_.budget().spend(1 + all.size());
  if (const auto known = shapes_.find(all); known != shapes_.end()) return known->second;
  const Shapes& shapes = schema_.shapes_of(all, Reading::surely);
  for (const Shape& shape : shapes) schema_.budget().spend(shape.weight());
  return shapes_.try_emplace(all, made_plain(shapes)).first->second;
}

Shapes Alternatives::made_plain(Shapes open) {
  ++depth_;
  Shapes plain;
  std::ranges::reverse(open);
  while (!open.empty()) {
    Shape shape = std::move(open.back());
    open.pop_back();
    if (shape.values) {
      shape.values = valid_values(schema_, shape);
      if (!shape.values->empty()) plain.push_back({.types = shape.types, .values = std::move(shape.values)});
    } else if (drop_empty_types(shape)) {
      const bool is_decided = shape.num_decided == shape.conditionals.size();
      is_decided ? append_shapes(plain, without_excluded(std::move(shape)))
                 : append_shapes(open, decided(std::move(shape)));
    }
    if (plain.size() + open.size() > kMaxAlternatives) {
      throw Error(R"("if", "not", "oneOf" and dependencies make more than {} alternatives for one value)",
                  kMaxAlternatives);
    }
  }
  --depth_;
  return plain;
}

// Splits the shape by its next conditional.
Shapes Alternatives::decided(Shape shape) {
  const auto [condition, property, then, otherwise] = shape.conditionals[shape.num_decided++];
  Patterns& patterns = schema_.patterns();
  schema_.budget().spend(2 * shape.weight());
  Shapes met;
  if (property == nullptr) {
    const auto is_apart = [&](const Shape& theirs) { return are_disjoint(schema_, shape, theirs); };
    if (!std::ranges::all_of(schema_.shapes_of({condition}, Reading::possibly), is_apart)) {
      met = schema_.narrowed({shape}, *condition, Reading::surely);
      shape.excluded.push_back(condition);
    }
  } else {
    if ((shape.types & kObject) != 0 && shape.object.may_write(*property, patterns)) {
      met = {shape};
      met[0].types = kObject;
      met[0].object.require(*property, patterns);
      for (size_t i = 0; then->is_array() && i < then->size(); ++i) {
        met[0].object.require((*then)[i], patterns);
      }
    }
    shape.object.forbid(*property, patterns);
  }
  if (!then->is_array() || property == nullptr) {
    met = schema_.narrowed(std::move(met), *then, Reading::surely);
  }
  append_shapes(met, schema_.narrowed({std::move(shape)}, *otherwise, Reading::surely));
  return met;
}

Shapes Alternatives::without_excluded(Shape shape) {
  const std::vector<const Json*> excluded = shape.all_excluded();
  shape.excluded.clear();
  shape.branches.clear();
  Shapes ways;
  ways.push_back(std::move(shape));
  for (const Json* schema : excluded) {
    for (const Shape& theirs : schema_.shapes_of({schema}, Reading::possibly)) {
      for (Shape& ours : std::exchange(ways, {})) {
        if (ways.size() < kMaxWaysToDiffer) append_shapes(ways, without(std::move(ours), theirs));
      }
      ways.resize(std::min(ways.size(), kMaxWaysToDiffer));
    }
  }
  return ways;
}

Shapes Alternatives::without(Shape ours, const Shape& theirs) {
  Shapes ways;
  if (are_disjoint(schema_, ours, theirs)) {
    ways.push_back(std::move(ours));
    return ways;
  }
  for (const Json* excluded : theirs.excluded) {
    if (ours.values || depth_ >= kMaxLookDepth) break;
    schema_.budget().spend(ours.weight());
    append_shapes(ways, made_plain(schema_.narrowed({ours}, *excluded, Reading::surely)));
  }
  const auto exists = [this](const AllOf& all) { return may_exist(all); };
  for (Shape& way : subtract(schema_, std::move(ours), theirs, exists)) {
    if (drop_empty_types(way)) ways.push_back(std::move(way));
  }
  return ways;
}

bool Alternatives::may_exist(const AllOf& all) {
  return all != no_value() && (depth_ >= kMaxLookDepth || !plain_shapes(all).empty());
}

// False if none is left. What it does not notice is pruned from the grammar.
bool Alternatives::drop_empty_types(Shape& shape) {
  const auto drop = [&](Types types, const auto& is_empty) {
    if ((shape.types & types) != 0 && is_empty()) shape.types &= ~types;
  };
  const auto cannot_be = [](const ObjectShape::Property& one) {
    return one.is_required && one.value == no_value();
  };
  schema_.budget().spend(1 + shape.object.properties.size());
  drop(kInteger, [&] { return !shape.number.spans_an_integer(); });
  drop(kFraction, [&] { return shape.number.lies_below(shape.number); });
  drop(kString, [&] {
    return shape.string.length.is_empty() || schema_.patterns().texts_of(shape.string.text).is_empty();
  });
  drop(kArray, [&] { return shape.array.size.is_empty(); });
  drop(kObject, [&] {
    return shape.object.size.is_empty() || std::ranges::any_of(shape.object.properties, cannot_be);
  });
  return shape.types != 0;
}

}  // namespace moraine::grammar
