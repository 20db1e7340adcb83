#include "text/grammar/schema.h"

#include <algorithm>
#include <charconv>

#include "base/json.h"
#include "text/grammar/regex.h"

namespace moraine::grammar {
namespace {

// How far into two values to look for what tells them apart.
constexpr int kMaxExclusionDepth = 3;

std::optional<std::string> path_to(const Json& part, const Json& from) {
  if (&from == &part) return "";
  if (!from.is_structured()) return std::nullopt;
  for (const auto& [key, child] : from.items()) {
    if (const std::optional<std::string> rest = path_to(part, child)) return "/" + key + *rest;
  }
  return std::nullopt;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = text[i];
    if (byte == '%' && i + 2 < text.size()) {
      std::from_chars(&text[i + 1], &text[i + 1] + 2, byte, 16);
      i += 2;
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

// OpenAPI's "discriminator" names a property that must be there, even if it has a default.
void require_discriminator(std::vector<Shape>& shapes, const Json& schema) {
  const auto discriminator = schema.find("discriminator");
  if (discriminator == schema.end() || !discriminator->contains("propertyName")) return;
  const Json& name = (*discriminator)["propertyName"];
  if (!name.is_string()) return;
  for (Shape& shape : shapes) shape.object.declare(name).is_required = true;
}

}  // namespace

Schema::Schema(const Json& root, Budget& budget) : root_(root), budget_(budget) {
  const size_t num_bytes = to_text(root).size();
  if (num_bytes > kMaxSchemaBytes) {
    throw Error("it has {} bytes, and the limit is {}", num_bytes, kMaxSchemaBytes);
  }
  budget_.spend(num_bytes);
}

const std::vector<Shape>& Schema::shapes_of(const AllOf& all) {
  budget_.spend(1 + all.size());
  if (const auto known = shapes_.find(all); known != shapes_.end()) return known->second;
  Shapes shapes(1);
  for (const Json* schema : all) shapes = narrowed(std::move(shapes), *schema, 0);
  return shapes_[all] = std::move(shapes);
}

Schema::Shapes Schema::narrowed(Shapes shapes, const Json& schema, int depth) {
  budget_.spend(1 + schema.size());
  if (schema.is_boolean()) return schema == true ? std::move(shapes) : Shapes();
  if (!schema.is_object()) fail(schema, "a schema must be an object, true or false");
  if (depth > kMaxNesting) {
    fail(schema,
         fmt::format(R"("$ref", "anyOf", "oneOf" and "allOf" run in a circle or nest deeper than {} levels)",
                     kMaxNesting));
  }
  if (&schema != &root_ && schema.contains("$id") && schema.contains("$defs")) {
    fail(schema, R"(a schema with an "$id" and "$defs" of its own is not supported inside another)");
  }
  Shapes nulls;  // OpenAPI's "nullable" holds whatever else the schema says
  if (const auto nullable = schema.find("nullable"); nullable != schema.end() && *nullable == true) {
    static const Json null_type = {{"type", "null"}};
    nulls = narrowed(shapes, null_type, depth);
  }
  if (schema.contains("$ref")) shapes = narrowed(std::move(shapes), target_of(schema["$ref"]), depth + 1);
  for (const Json& part : list_in(schema, "allOf")) shapes = narrowed(std::move(shapes), part, depth + 1);
  try {
    for (Shape& shape : shapes) shape.restrict(schema, budget_);
  } catch (const Error& error) {
    fail(schema, error.what());
  }
  std::erase_if(shapes, [](const Shape& shape) { return shape.types == 0; });
  for (const char* keyword : {"anyOf", "oneOf"}) {
    if (schema.contains(keyword)) shapes = branched(shapes, schema, keyword, depth);
  }
  require_discriminator(shapes, schema);
  std::ranges::move(nulls, std::back_inserter(shapes));
  return shapes;
}

Schema::Shapes Schema::branched(const Shapes& shapes, const Json& schema, const char* keyword, int depth) {
  const Json& branches = list_in(schema, keyword);
  Shapes all;
  for (size_t branch = 0; branch < branches.size(); ++branch) {
    for (const Shape& shape : shapes) budget_.spend(shape.weight());
    for (Shape& shape : narrowed(shapes, branches[branch], depth + 1)) {
      // A "oneOf" that is met twice is decided once.
      const bool is_exclusive = keyword == std::string_view("oneOf");
      if (is_exclusive && shape.branches.try_emplace(&branches, branch).first->second != branch) continue;
      all.push_back(std::move(shape));
    }
    if (all.size() > kMaxAlternatives) {
      fail(schema,
           fmt::format("\"{}\" makes more than {} alternatives for one value", keyword, kMaxAlternatives));
    }
  }
  return all;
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
  const Json*& target = targets_[&reference];
  if (target != nullptr) return *target;
  try {
    const auto& text = reference.get_ref<const std::string&>();
    if (text.starts_with('#')) target = &root_.at(Json::json_pointer(percent_decoded(text.substr(1))));
  } catch (const Json::exception&) {
    target = nullptr;
  }
  if (target == nullptr) {
    fail(reference, fmt::format(R"(the "$ref" {:.100} is no path within this schema)", to_text(reference)));
  }
  return *target;
}

std::string Schema::place_of(const Json& part) const { return "#" + path_to(part, root_).value_or(""); }

void Schema::fail(const Json& part, std::string_view complaint) const {
  throw Error("{} (at {:.200})", complaint, place_of(part));
}

const Language& Schema::matches_of(const StringShape& string) {
  if (const auto known = matches_.find(string.patterns); known != matches_.end()) return known->second;
  Language matches = Language::of_all_texts(0, budget_);
  for (const std::string& pattern : string.patterns) {
    matches = intersection(matches, texts_with_match(pattern, budget_), budget_);
  }
  return matches_[string.patterns] = std::move(matches);
}

Language Schema::strings_of(const Shape& shape) {
  if (!shape.values) return matches_of(shape.string);
  std::vector<std::string> strings;
  for (const Json* value : valid_values(shape)) {
    if (value->is_string()) strings.push_back(*value);
  }
  return Language::of_texts(strings, budget_);
}

// Validation, for the values of an "enum"

std::vector<const Json*> Schema::valid_values(const Shape& shape) {
  std::vector<const Json*> values = *shape.values;
  std::erase_if(values, [&](const Json* value) { return !accepts(shape, *value); });
  return values;
}

bool Schema::accepts(const AllOf& all, const Json& value) {
  return std::ranges::any_of(shapes_of(all), [&](const Shape& shape) { return is_valid(shape, value); });
}

bool Schema::is_valid(const Shape& shape, const Json& value) {
  const auto is_it = [&](const Json* listed) { return is_same_value(*listed, value, budget_); };
  return (!shape.values || std::ranges::any_of(*shape.values, is_it)) && accepts(shape, value);
}

// Apart from the shape's own "enum".
bool Schema::accepts(const Shape& shape, const Json& value) {
  budget_.spend(1);
  if ((shape.types & type_of(value)) == 0) return false;
  if (value.is_number()) return shape.number.contains(value.get<long double>());
  if (value.is_string()) {
    const std::u32string text = code_points(value.get_ref<const std::string&>());
    budget_.spend(text.size());
    return shape.string.length.contains(text.size()) && matches_of(shape.string).contains(text);
  }
  if (value.is_array()) {
    size_t index = 0;
    return shape.array.size.contains(value.size()) && std::ranges::all_of(value, [&](const Json& item) {
             return accepts(shape.array.item(index++), item);
           });
  }
  if (!value.is_object()) return true;
  const ObjectShape& object = shape.object;
  budget_.spend(object.properties.size() * value.size());
  const auto is_missing = [&](const auto& property) {
    return property.is_required && !value.contains(property.name);
  };
  return object.size.contains(value.size()) && std::ranges::none_of(object.properties, is_missing) &&
         std::ranges::all_of(value.get_ref<const Json::object_t&>(), [&](const auto& member) {
           return accepts(object.names, member.first) &&
                  accepts(object.value_of(member.first), member.second);
         });
}

// Exclusion, for "oneOf"

void Schema::require_exclusive_branches(const AllOf& all) {
  const Shapes& shapes = shapes_of(all);
  for (const Shape& ours : shapes) {
    for (const auto& [list, branch] : ours.branches) {
      budget_.spend(shapes.size());
      for (const Shape& theirs : shapes) {
        const auto other = theirs.branches.find(list);
        if (other == theirs.branches.end() || other->second == branch || excludes(ours, theirs, 0)) continue;
        fail(*list,
             fmt::format(R"(a value may fit both branch {} and branch {} of "oneOf"; use "anyOf", or give )"
                         R"(each a required property with a "const")",
                         branch, other->second));
      }
    }
  }
}

bool Schema::excludes(const AllOf& ours, const AllOf& theirs, int depth) {
  if (depth > kMaxExclusionDepth) return false;
  return std::ranges::all_of(shapes_of(ours), [&](const Shape& one) {
    return std::ranges::all_of(shapes_of(theirs),
                               [&](const Shape& other) { return excludes(one, other, depth); });
  });
}

bool Schema::excludes(const Shape& ours, const Shape& theirs, int depth) {
  budget_.spend(1);
  if (ours.values || theirs.values) {
    return std::ranges::none_of(ours.values ? *ours.values : *theirs.values, [&](const Json* value) {
      return is_valid(theirs, *value) && accepts(ours, *value);
    });
  }
  const auto shares = [&](Types types) { return (ours.types & theirs.types & types) != 0; };
  return !shares(kNull | kBoolean) &&
         (!shares(kNumber) || ours.number.lies_below(theirs.number) ||
          theirs.number.lies_below(ours.number)) &&
         (!shares(kString) || !ours.string.length.overlaps(theirs.string.length) ||
          intersection(matches_of(ours.string), matches_of(theirs.string), budget_).is_empty()) &&
         (!shares(kArray) || excludes(ours.array, theirs.array, depth)) &&
         (!shares(kObject) || excludes(ours.object, theirs.object, depth));
}

bool Schema::excludes(const ArrayShape& ours, const ArrayShape& theirs, int depth) {
  return !ours.size.overlaps(theirs.size) ||
         (std::max(ours.size.min, theirs.size.min) > 0 && excludes(ours.item(0), theirs.item(0), depth + 1));
}

bool Schema::excludes(const ObjectShape& ours, const ObjectShape& theirs, int depth) {
  budget_.spend(ours.properties.size() + theirs.properties.size());
  const auto is_never_written = [&](const ObjectShape::Property& property) {
    return property.is_required && ours.find(property.name) == nullptr && !ours.writes_others();
  };
  const auto tells_apart = [&](const ObjectShape::Property& property) {
    const ObjectShape::Property* other = theirs.find(property.name);
    return (property.is_required || (other != nullptr && other->is_required)) &&
           excludes(property.value, theirs.value_of(property.name), depth + 1);
  };
  return std::ranges::any_of(theirs.properties, is_never_written) ||
         std::ranges::any_of(ours.properties, tells_apart);
}

}  // namespace moraine::grammar
