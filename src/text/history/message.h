#pragma once

#include <string>

#include "base/json.h"

// Reads a message of a chat, which has a role.
namespace moraine::history {

inline const std::string& text_of(const Json& string) { return string.get_ref<const std::string&>(); }

inline const std::string& role_of(const Json& message) { return text_of(message["role"]); }

inline bool has_string(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_string();
}

inline bool has_type(const Json& part, std::string_view type) {
  return has_string(part, "type") && text_of(part["type"]) == type;
}

inline bool is_instruction(const Json& message) {
  return role_of(message) == "system" || role_of(message) == "developer";
}

inline Json text_part(std::string text) { return {{"type", "text"}, {"text", std::move(text)}}; }

// Throws unless that part is text.
const std::string& text_of_part(const Json& content, size_t index);

// The text of a message in any form. Parts are joined by a newline, as vLLM joins them.
std::string flat_text(const Json& message);

// Rewrites what OpenAI's and vLLM's clients may say in other words: refusals, thinking as a part, the older
// function calls, and calls of custom tools.
void use_usual_fields(Json& message);

}  // namespace moraine::history
