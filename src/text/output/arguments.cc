#include "text/output/arguments.h"

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "text/jinja/template.h"

namespace moraine {
namespace {

// For one parameter. A schema may refer to itself, and this runs on the engine's thread.
constexpr size_t kMaxSchemaVisits = 64;

constexpr ArgumentTypes kAnyValueType = {true, true, true, true, true, true};

std::optional<Json> try_parse_json(std::string_view text) {
  try {
    return parse_json(text, "a tool call");
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Moves the string that `rest` starts with, in either kind of quotes, to `json`.
void move_quoted_string(std::string_view& rest, std::string& json) {
  const char quote = rest.front();
  json += '"';
  size_t i = 1;
  for (; i < rest.size() && rest[i] != quote; ++i) {
    const bool is_escaped = rest[i] == '\\' && i + 1 < rest.size();
    if (is_escaped) ++i;
    if (rest[i] == '"' || (is_escaped && rest[i] != '\'')) json += '\\';
    json += rest[i];
  }
  if (i < rest.size()) json += '"';
  rest.remove_prefix(std::min(i + 1, rest.size()));
}

// Qwen's templates print some values as Python does, and so do the models. JSON stays as it is.
std::string python_as_json(std::string_view rest) {
  using Spellings = std::pair<std::string_view, std::string_view>;
  constexpr std::array<Spellings, 3> kWords = {{{"True", "true"}, {"False", "false"}, {"None", "null"}}};
  std::string json;
  while (!rest.empty()) {
    if (rest.front() == '"' || rest.front() == '\'') {
      move_quoted_string(rest, json);
      continue;
    }
    Spellings next = {rest.substr(0, 1), rest.substr(0, 1)};
    for (const Spellings& word : kWords) {
      if (rest.starts_with(word.first)) next = word;
    }
    json += next.second;
    rest.remove_prefix(next.first.size());
  }
  return json;
}

// A JSON null where there is none.
const Json& member_of(const Json& object, std::string_view key) {
  static const Json none;
  const auto found = object.find(key);
  return found == object.end() ? none : *found;
}

// JSON Schema and the JSON library name the types alike, but for "integer".
bool ArgumentTypes::* flag_of_type(std::string_view name) {
  if (name == "null") return &ArgumentTypes::null;
  if (name == "boolean") return &ArgumentTypes::boolean;
  if (name == "number" || name == "integer") return &ArgumentTypes::number;
  if (name == "array") return &ArgumentTypes::array;
  return name == "object" ? &ArgumentTypes::object : &ArgumentTypes::string;
}

void add_stated_types(const Json& schema, ArgumentTypes& types) {
  for (const Json& name : member_of(schema, "type")) {  // a string iterates as a list of one
    if (name.is_string()) types.*flag_of_type(name.get_ref<const std::string&>()) = true;
  }
  for (const Json& value : member_of(schema, "enum")) types.*flag_of_type(value.type_name()) = true;
  if (member_of(schema, "nullable") == true) types.null = true;
  if (schema.contains("const")) types.*flag_of_type(schema["const"].type_name()) = true;
}

const Json* referred_schema(const Json& root, const Json& schema) {
  const Json& reference = member_of(schema, "$ref");
  if (!reference.is_string() || !reference.get_ref<const std::string&>().starts_with('#')) return nullptr;
  try {
    return &root.at(Json::json_pointer(reference.get_ref<const std::string&>().substr(1)));
  } catch (const Json::exception&) {
    return nullptr;
  }
}

}  // namespace

bool ArgumentTypes::settles_on_string(std::string_view start) const {
  constexpr size_t kNullBytes = 4;  // "null" and "None"
  return string && !boolean && !number && !array && !object && (!null || start.size() > kNullBytes);
}

std::string ArgumentTypes::to_json(std::string_view value) const {
  const std::optional<Json> parsed =
      settles_on_string(value) ? std::nullopt : try_parse_json(python_as_json(value));
  const bool is_literal =
      parsed && (!string || (!parsed->is_string() && this->*flag_of_type(parsed->type_name())));
  return is_literal ? jinja::tojson(*parsed) : to_text(value);
}

struct DeclaredTools::Schemas {
  std::map<std::string, Json, std::less<>> by_tool;
};

DeclaredTools::DeclaredTools(const Json& tools) {
  const auto schemas = std::make_shared<Schemas>();
  for (const Json& tool : tools) {
    const Json& function = tool.contains("function") ? tool["function"] : tool;
    const Json& name = member_of(function, "name");
    if (name.is_string()) schemas->by_tool[name.get<std::string>()] = member_of(function, "parameters");
  }
  schemas_ = schemas;
}

bool DeclaredTools::has(std::string_view name) const { return schemas_ && schemas_->by_tool.contains(name); }

std::vector<std::string_view> DeclaredTools::names() const {
  std::vector<std::string_view> names;
  if (!schemas_) return names;
  for (const auto& [name, schema] : schemas_->by_tool) names.emplace_back(name);
  return names;
}

ArgumentTypes DeclaredTools::types_of(std::string_view tool, std::string_view parameter) const {
  if (!has(tool)) return kAnyValueType;
  const Json& root = schemas_->by_tool.find(tool)->second;

  // A schema, and those that it refers to or is made of.
  const auto expand = [&root](std::vector<const Json*> schemas) {
    const auto add = [&](const Json* schema) {
      if (schemas.size() >= kMaxSchemaVisits) return false;
      if (schema != nullptr && std::ranges::count(schemas, schema) == 0) schemas.push_back(schema);
      return true;
    };
    for (size_t i = 0; i < schemas.size(); ++i) {
      add(referred_schema(root, *schemas[i]));
      for (const char* key : {"anyOf", "oneOf", "allOf"}) {
        for (const Json& branch : member_of(*schemas[i], key)) {
          if (!add(&branch)) return schemas;
        }
      }
    }
    return schemas;
  };
  std::vector<const Json*> declarations;
  for (const Json* object : expand({&root})) {
    declarations.push_back(&member_of(member_of(*object, "properties"), parameter));
  }
  ArgumentTypes types;
  for (const Json* schema : expand(std::move(declarations))) add_stated_types(*schema, types);
  return types == ArgumentTypes() ? kAnyValueType : types;
}

std::string json_escaped(std::string_view text) {
  const std::string quoted = to_text(text);
  return quoted.substr(1, quoted.size() - 2);
}

std::optional<std::string> json_string_in(std::string_view text) {
  const std::optional<Json> parsed = try_parse_json(text);
  return parsed && parsed->is_string() ? std::optional(parsed->get<std::string>()) : std::nullopt;
}

bool is_json_object(std::string_view text) {
  const std::optional<Json> parsed = try_parse_json(text);
  return parsed && parsed->is_object();
}

Json arguments_as_object(std::string_view arguments) {
  std::optional<Json> parsed = try_parse_json(arguments);
  return parsed && parsed->is_object() ? *std::move(parsed) : Json{{"INVALID_JSON", arguments}};
}

}  // namespace moraine
