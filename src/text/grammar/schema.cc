#include "text/grammar/schema.h"

#include <algorithm>

#include "base/json.h"

namespace moraine::grammar {
namespace {

std::optional<std::string> path_to(const Json& part, const Json& from) {
  if (&from == &part) return "";
  if (!from.is_structured()) return std::nullopt;
  for (const auto& [key, child] : from.items()) {
    if (const std::optional<std::string> rest = path_to(part, child)) return "/" + key + *rest;
  }
  return std::nullopt;
}

// A "oneOf" that is met twice is decided once.
bool take_branch(Shape& shape, Branch branch) {
  const auto earlier = std::ranges::find(shape.branches, branch.list, &Branch::list);
  if (earlier != shape.branches.end()) return earlier->taken == branch.taken;
  shape.branches.push_back(branch);
  return true;
}

}  // namespace

Schema::Schema(const Json& root, Budget& budget)
    : root_(root),
      draft_(draft_of(root)),
      budget_(budget),
      references_(root, draft_, budget),
      patterns_(budget) {
  const std::string text = to_text(root);
  refuse_long_source(text);
  budget.spend(text.size());
}

const Shapes& Schema::shapes_of(const AllOf& all, Reading reading) {
  budget_.spend(1 + all.size());
  auto& known = reading == Reading::surely ? sure_shapes_ : possible_shapes_;
  if (const auto found = known.find(all); found != known.end()) return found->second;
  Shapes shapes(1);
  for (const auto& [schema, is_negated] : all) {
    if (is_negated) {
      for (Shape& shape : shapes) shape.excluded.push_back(schema);
    } else {
      shapes = narrowed(std::move(shapes), *schema, reading);
    }
  }
  return known[all] = std::move(shapes);
}

Shapes Schema::narrowed(Shapes shapes, const Json& schema, Reading reading, int depth) {
  budget_.spend(1 + schema.size());
  if (schema.is_boolean()) return schema == true ? std::move(shapes) : Shapes();
  if (!schema.is_object()) fail(schema, "a schema must be an object, true or false");
  if (depth > kMaxNesting) {
    fail(schema,
         fmt::format(R"("$ref", "anyOf", "oneOf" and "allOf" run in a circle or nest deeper than {} levels)",
                     kMaxNesting));
  }
  Shapes nulls;  // "nullable" holds whatever else the schema says. It is OpenAPI's, which states no draft
  const auto nullable = schema.find("nullable");
  if (nullable != schema.end() && *nullable == true && draft_ == Draft::unstated) {
    static const Json null_type = {{"type", "null"}};
    for (const Shape& shape : shapes) budget_.spend(shape.weight());
    nulls = narrowed(shapes, null_type, reading, depth);
  }
  const bool has_unevaluated = reading == Reading::surely && schema.contains("unevaluatedProperties");
  if (has_unevaluated) std::ranges::for_each(shapes, Keywords::begin_evaluating);
  shapes = combined(std::move(shapes), schema, reading, depth);
  if (has_unevaluated) {
    const Keywords keywords{reading, draft_, patterns_, budget_};
    for (Shape& shape : shapes) keywords.apply_to_unevaluated(schema, shape);
  }
  if (reading == Reading::surely) require_discriminator(shapes, schema);
  std::ranges::move(nulls, std::back_inserter(shapes));
  return shapes;
}

Shapes Schema::combined(Shapes shapes, const Json& schema, Reading reading, int depth) {
  if (schema.contains("$ref")) {
    shapes = narrowed(std::move(shapes), target_of(schema["$ref"]), reading, depth + 1);
    // The older drafts ignore what stands beside a reference, though authors seldom mean that.
    if (reading == Reading::possibly && draft_ < Draft::of_2019) return shapes;
  }
  for (const Json& part : list_in(schema, "allOf")) {
    shapes = narrowed(std::move(shapes), part, reading, depth + 1);
  }
  try {
    for (Shape& shape : shapes) Keywords{reading, draft_, patterns_, budget_}.apply(schema, shape);
  } catch (const Error& error) {
    fail(schema, error.what());
  }
  std::erase_if(shapes, [](const Shape& shape) { return shape.types == 0; });
  for (const char* keyword : {"anyOf", "oneOf"}) {
    if (schema.contains(keyword)) shapes = branched(shapes, schema, keyword, reading, depth);
  }
  return shapes;
}

Shapes Schema::branched(const Shapes& shapes, const Json& schema, const char* keyword, Reading reading,
                        int depth) {
  const Json& branches = list_in(schema, keyword);
  // What fits two branches is left possible.
  const bool is_exclusive = keyword == std::string_view("oneOf") && reading == Reading::surely;
  Shapes all;
  for (size_t branch = 0; branch < branches.size(); ++branch) {
    for (const Shape& shape : shapes) budget_.spend(shape.weight());
    for (Shape& shape : narrowed(shapes, branches[branch], reading, depth + 1)) {
      if (!is_exclusive || take_branch(shape, {&branches, branch})) all.push_back(std::move(shape));
    }
    if (all.size() > kMaxAlternatives) {
      fail(schema,
           fmt::format("\"{}\" makes more than {} alternatives for one value", keyword, kMaxAlternatives));
    }
  }
  return all;
}

// OpenAPI's "discriminator" names a property that must be there, even if it has a default.
void Schema::require_discriminator(Shapes& shapes, const Json& schema) {
  const auto discriminator = schema.find("discriminator");
  if (discriminator == schema.end() || !discriminator->contains("propertyName")) return;
  const Json& name = (*discriminator)["propertyName"];
  if (!name.is_string()) return;
  for (Shape& shape : shapes) shape.object.require(name, patterns_);
}

const Json& Schema::list_in(const Json& schema, const char* keyword) const {
  static const Json none = Json::array();
  const auto list = schema.find(keyword);
  if (list == schema.end()) return none;
  if (!list->is_array() || list->empty()) {
    fail(schema, fmt::format("\"{}\" must be a list of schemas", keyword));
  }
  return *list;
}

const Json& Schema::target_of(const Json& reference) {
  if (const Json* target = references_.target_of(reference)) return *target;
  fail(reference, fmt::format(R"(the "$ref" {:.100} names nothing within this schema)", to_text(reference)));
}

std::string Schema::place_of(const Json& part) const { return "#" + path_to(part, root_).value_or(""); }

void Schema::fail(const Json& part, std::string_view complaint) const {
  throw Error("{} (at {:.200})", complaint, place_of(part));
}

}  // namespace moraine::grammar
