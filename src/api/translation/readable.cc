#include "api/translation/readable.h"

#include "base/json.h"

namespace moraine {
namespace {

bool is_opaque(const Json& holder, std::string_view key, const Json& value) {
  if (key.starts_with("encrypted_") || key.starts_with("internal_")) return true;
  if (key == "signature" || key == "fingerprint" || key == "cache_control") return true;
  if (key == "data") return holder.contains("type") && holder["type"] == "base64";
  return key.ends_with("url") && value.is_string() &&
         value.get_ref<const std::string&>().starts_with("data:");
}

}  // namespace

Json readable(const Json& piece) {
  if (!piece.is_structured()) return piece;
  if (piece.is_array()) {
    Json::array_t entries;
    entries.reserve(piece.size());
    for (const Json& entry : piece) entries.push_back(readable(entry));
    return entries;
  }
  Json::object_t members;
  members.reserve(piece.size());  // growing would copy them, as their keys are constant
  for (const auto& [key, value] : piece.get_ref<const Json::object_t&>()) {
    if (!value.is_null() && !is_opaque(piece, key, value)) members.emplace_back(key, readable(value));
  }
  return members;
}

}  // namespace moraine
