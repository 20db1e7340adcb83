#include "text/grammar/references.h"

#include <charconv>
#include <filesystem>
#include <set>

#include "base/json.h"

namespace moraine::grammar {
namespace {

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

struct Uri {
  std::string document;
  std::string fragment;
};

Uri resolved_uri(const std::string& base, const std::string& reference) {
  const size_t hash = std::min(reference.find('#'), reference.size());
  const std::string path = reference.substr(0, hash);
  const std::string fragment = percent_decoded(reference.substr(std::min(hash + 1, reference.size())));
  if (path.empty() || path.find(':') < path.find('/')) return {path.empty() ? base : path, fragment};

  const size_t slashes = base.find("://");
  const size_t root = slashes == std::string::npos ? 0 : std::min(base.find('/', slashes + 3), base.size());
  const std::filesystem::path folder = ("/" / std::filesystem::path(base.substr(root))).parent_path();
  return {base.substr(0, root) + (folder / path).lexically_normal().string(), fragment};
}

const Json* part_at(const Json& document, const std::string& pointer) try {
  return &document.at(Json::json_pointer(pointer));
} catch (const Json::exception&) {
  return nullptr;
}

}  // namespace

References::References(const Json& root, Draft draft, Budget& budget)
    : root_(root), draft_(draft), budget_(budget) {
  index(root, &named_.emplace("", &root).first->first);
}

// Any unknown keyword may hold schemas, as "components" does in OpenAPI.
void References::index(const Json& schema, const std::string* base) {
  static const std::set<std::string_view> with_values = {"const", "default", "enum", "example", "examples"};
  static const std::set<std::string_view> with_names = {
      "$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"};
  if (!schema.is_object()) return;
  base = index_names(schema, base);
  for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
    if (keyword == "$ref") bases_[&value] = base;
    if (with_values.contains(keyword)) continue;
    if (value.is_array() || with_names.contains(keyword)) {
      for (const Json& part : value) index(part, base);
    } else {
      index(value, base);
    }
  }
}

// Returns the base of what is inside the schema.
const std::string* References::index_names(const Json& schema, const std::string* base) {
  const auto text_of = [&](const char* keyword) {
    const auto found = schema.find(keyword);
    if (found == schema.end() || !found->is_string()) return std::string();
    budget_.spend(base->size());
    return found->get<std::string>();
  };
  const auto add_anchor = [&](const std::string& name) {
    if (!name.empty()) named_.emplace(*base + "#" + name, &schema);
  };
  const bool hides_id = draft_ < Draft::of_2019 && schema.contains("$ref") && &schema != &root_;
  if (const std::string id = text_of(draft_ == Draft::four ? "id" : "$id"); !id.empty() && !hides_id) {
    const Uri uri = resolved_uri(*base, id);
    base = &named_.emplace(uri.document, &schema).first->first;
    add_anchor(uri.fragment);
  }
  add_anchor(text_of("$anchor"));
  add_anchor(text_of("$dynamicAnchor"));
  return base;
}

const Json* References::target_of(const Json& reference) {
  const auto [entry, is_new] = targets_.try_emplace(&reference);
  if (is_new && reference.is_string()) entry->second = find(reference);
  return entry->second;
}

const Json* References::find(const Json& reference) const {
  const auto base = bases_.find(&reference);
  const auto& text = reference.get_ref<const std::string&>();
  const auto [document, fragment] = resolved_uri(base != bases_.end() ? *base->second : "", text);
  budget_.spend(document.size());
  const bool is_path = fragment.empty() || fragment.starts_with('/');
  const auto named = named_.find(is_path ? document : document + "#" + fragment);
  if (named == named_.end()) return nullptr;
  if (!is_path) return named->second;
  // Many authors give a part an id, and do not know that its paths then start from there.
  const Json* part = part_at(*named->second, fragment);
  return part == nullptr && text.starts_with('#') ? part_at(root_, fragment) : part;
}

}  // namespace moraine::grammar
