#include "api/translation/node.h"

#include <fmt/core.h>

#include "base/json.h"

namespace moraine {

std::optional<Node> Node::child(std::string_view key) const {
  if (!object(key)) return std::nullopt;
  return Node(*find(key), path_of(key));
}

std::vector<Node> Node::children(std::string_view key) const {
  const Json* list = find(key);
  if (list == nullptr) return {};
  if (!list->is_array()) reject(key, "a list", *list);
  if (list->size() > kMaxListSize) reject(key, fmt::format("may hold at most {} entries", kMaxListSize));
  std::vector<Node> nodes;
  nodes.reserve(list->size());
  for (const Json& entry : *list) {
    const std::string place = fmt::format("{}[{}]", key, nodes.size());
    if (!entry.is_object()) reject(place, "an object", entry);
    nodes.emplace_back(entry, path_of(place));
  }
  return nodes;
}

Node Node::required_child(std::string_view key) const {
  if (!has(key)) reject(key, "is required");
  return *child(key);
}

std::string Node::required_string(std::string_view key) const {
  if (!has(key)) reject(key, "is required");
  return *string(key);
}

const std::string* Node::plain_text(std::string_view key) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_string() && !value->is_array()) {
    reject(key, "a string or a list", *value);
  }
  return value == nullptr ? nullptr : value->get_ptr<const std::string*>();
}

}  // namespace moraine
