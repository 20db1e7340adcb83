#include "text/templates/typescript_tools.h"

#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <iterator>
#include <map>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

#include "base/json.h"
#include "text/jinja/template.h"

namespace moraine {
namespace {

using SortedJson = nlohmann::json;  // Kimi sorts the keys of every object first
using Texts = std::vector<std::string>;

struct NoTypescriptForm : std::exception {};

std::string python_text(const SortedJson& scalar) {
  if (scalar.is_boolean()) return scalar == true ? "True" : "False";
  if (scalar.is_null()) return "None";
  return scalar.is_string() ? scalar.get<std::string>() : jinja::tojson(Json(scalar));
}

std::string description_of(const SortedJson& holder, const std::string& indent) {
  if (!holder.contains("description") || holder["description"].is_null()) return "";
  std::string comment;
  for (const auto line : std::views::split(holder["description"].get_ref<const std::string&>(), '\n')) {
    if (!line.empty()) comment.append(indent).append("// ").append(line.begin(), line.end());
    comment += '\n';
  }
  return comment;
}

// The description, and the bounds that go with a plain type.
std::string comments_on(const SortedJson& schema, const std::string& indent) {
  static const std::map<SortedJson, Texts> bounds_by_type = {
      {"string", {"maxLength", "minLength", "pattern"}},
      {"number", {"maximum", "minimum"}},
      {"integer", {"maximum", "minimum"}},
      {"array", {"maxItems", "minItems"}}};
  const bool is_plain = schema.contains("type") && !schema.contains("$ref") && !schema.contains("anyOf") &&
                        !schema.contains("enum") && bounds_by_type.contains(schema["type"]);
  Texts bounds;
  for (const std::string& key : is_plain ? bounds_by_type.at(schema["type"]) : Texts()) {
    if (schema.contains(key)) bounds.push_back(key + ": " + python_text(schema[key]));
  }
  return description_of(schema, indent) +
         (bounds.empty() ? "" : fmt::format("{}// {}\n", indent, fmt::join(bounds, ", ")));
}

std::string union_of(const SortedJson& members, const auto& spell) {
  Texts texts;
  for (const SortedJson& member : members) texts.push_back(spell(member));
  return fmt::format("{}", fmt::join(texts, " | "));
}

std::string braced(const Texts& members, const std::string& indent) {
  return members.empty() ? "{}" : fmt::format("{{\n{}\n{}}}", fmt::join(members, ",\n"), indent);
}

std::string bare_type(const std::string& name) {
  if (name == "object") return "{}";
  if (name == "array") return "Array<any>";
  return name == "integer" ? "number" : name;
}

class TypescriptFunction {
 public:
  explicit TypescriptFunction(const SortedJson& function) : function_(function) {}

  std::string declaration() && {
    const SortedJson parameters = function_.value("parameters", SortedJson());
    std::string type = object_type(parameters, "");
    std::string interfaces;
    if (refers_to_root_) {
      interfaces = "interface parameters " + braced(properties_of(parameters, "  ", false), "") + "\n";
      type = "parameters";
    }
    for (const auto& [name, schema] : std::map(definitions_)) {
      interfaces +=
          fmt::format("{}interface {} {}\n", description_of(*schema, ""), name, type_of(*schema, ""));
    }
    return fmt::format("{}{}type {} = (_: {}) => any;\n", interfaces, description_of(function_, ""),
                       function_.at("name").get<std::string>(), type);
  }

 private:
  std::string type_of(const SortedJson& schema, const std::string& indent) {
    if (schema == false) return "null";
    if (schema == true || schema == SortedJson::object()) return "any";
    if (schema.contains("$ref")) return referred_name(schema["$ref"].get<std::string>());
    if (schema.contains("anyOf")) {
      return union_of(schema["anyOf"], [&](const SortedJson& branch) { return type_of(branch, indent); });
    }
    if (schema.contains("enum")) {
      return union_of(schema["enum"], [](const SortedJson& value) {
        return value.is_string() ? '"' + python_text(value) + '"' : python_text(value);
      });
    }
    const SortedJson& type = schema.at("type");
    if (type == "object") return object_type(schema, indent);
    if (type == "array" && schema.contains("items") && !schema["items"].empty()) {
      return array_type(schema["items"], indent);
    }
    return union_of(type, [](const SortedJson& name) { return bare_type(name.get<std::string>()); });
  }

  std::string referred_name(const std::string& reference) {
    refers_to_root_ |= reference == "#";
    if (reference == "#") return "parameters";
    std::string name = reference.substr(reference.rfind('/') + 1);
    if (!reference.starts_with("#/$defs/") || !definitions_.contains(name)) throw NoTypescriptForm();
    return name;
  }

  std::string array_type(const SortedJson& items, const std::string& indent) {
    const std::string inner = indent + "  ";
    const std::string comments = comments_on(items, inner);
    if (comments.empty()) return "Array<" + type_of(items, indent) + ">";
    return fmt::format("Array<\n{}{}{}\n{}>", comments, inner, type_of(items, inner), indent);
  }

  std::string object_type(const SortedJson& schema, const std::string& indent) {
    if (schema.contains("$defs")) {
      for (const auto& [name, definition] : schema["$defs"].get_ref<const SortedJson::object_t&>()) {
        definitions_[name] = &definition;
      }
    }
    const std::string inner = indent + "  ";
    Texts members = properties_of(schema, inner, true);
    if (const auto others = schema.find("additionalProperties");
        others != schema.end() && !others->is_null()) {
      members.push_back(inner + "[k: string]: " + (*others == false ? "never" : type_of(*others, inner)));
    }
    return braced(members, indent);
  }

  Texts properties_of(const SortedJson& schema, const std::string& indent, bool required_first) {
    if (!schema.contains("properties")) return {};
    const auto required = schema.value("required", std::set<std::string>());
    Texts first;
    Texts rest;
    for (const auto& [name, property] : schema["properties"].get_ref<const SortedJson::object_t&>()) {
      std::string text = comments_on(property, indent);
      if (const auto usual = property.find("default"); usual != property.end() && !usual->is_null()) {
        text += fmt::format("{}// Default: {}\n", indent,
                            usual->is_boolean() ? python_text(*usual) : jinja::tojson(Json(*usual)));
      }
      text += fmt::format("{}{}{}: {}", indent, name, required.contains(name) ? "" : "?",
                          type_of(property, indent));
      (required_first && !required.contains(name) ? rest : first).push_back(std::move(text));
    }
    std::ranges::move(rest, std::back_inserter(first));
    return first;
  }

  const SortedJson& function_;
  std::map<std::string, const SortedJson*> definitions_;
  bool refers_to_root_ = false;
};

}  // namespace

std::optional<std::string> typescript_tools(const Json& tools) {
  std::string text = "# Tools\n\n## functions\nnamespace functions {\n";
  try {
    for (const SortedJson& tool : SortedJson(tools)) {
      text += TypescriptFunction(tool.at("function")).declaration();
    }
  } catch (const SortedJson::exception&) {
    return std::nullopt;
  } catch (const NoTypescriptForm&) {
    return std::nullopt;
  }
  return text + "}\n";
}

}  // namespace moraine
