#include "text/history/message.h"

#include "base/error.h"

namespace moraine::history {
namespace {

void use_usual_parts(Json& message) {
  Json parts = Json::array();
  std::string reasoning;
  for (Json& part : message["content"]) {
    if (part.is_string()) {
      parts.push_back(text_part(text_of(part)));
    } else if (has_type(part, "refusal") && has_string(part, "refusal")) {
      parts.push_back(text_part(text_of(part["refusal"])));
    } else if (has_type(part, "thinking") && has_string(part, "thinking")) {
      reasoning += text_of(part["thinking"]);
    } else if (!has_type(part, "redacted_thinking")) {
      if (has_type(part, "input_text") || has_type(part, "output_text")) part["type"] = "text";
      parts.push_back(std::move(part));
    }
  }
  message["content"] = std::move(parts);
  if (!reasoning.empty() && !has_string(message, "reasoning")) message["reasoning"] = reasoning;
}

void use_usual_calls(Json& message) {
  // The older form has one call at a time, and no ids. This one has the nine characters that Mistral wants.
  constexpr const char* kOnlyId = "function0";
  if (role_of(message) == "function") message.update({{"role", "tool"}, {"tool_call_id", kOnlyId}});
  if (message.contains("function_call") && !message.contains("tool_calls")) {
    const Json call = {{"id", kOnlyId}, {"type", "function"}, {"function", message["function_call"]}};
    message["tool_calls"] = Json::array({call});
  }
  message.erase("function_call");
  if (!message.contains("tool_calls") || !message["tool_calls"].is_array()) return;
  for (Json& call : message["tool_calls"]) {
    if (!has_type(call, "custom") || !call["custom"].is_object()) continue;
    Json custom = std::move(call["custom"]);
    call.erase("custom");
    call["type"] = "function";
    call["function"]["name"] = custom["name"];
    call["function"]["arguments"]["input"] = custom["input"];
  }
}

// A refusal, or the words of a spoken answer, stand beside a content that is null.
void use_usual_content(Json& message) {
  if (message.contains("content") && message["content"].is_array()) use_usual_parts(message);
  const Json spoken = message.value("audio", Json());
  const Json refusal = message.value("refusal", Json());
  const Json other = spoken.contains("transcript") ? spoken["transcript"] : refusal;
  if (other.is_string() && flat_text(message).empty()) message["content"] = other;
  for (const char* key : {"audio", "refusal"}) message.erase(key);
}

}  // namespace

const std::string& text_of_part(const Json& content, size_t index) {
  const Json& part = content[index];
  if (!has_type(part, "text") || !has_string(part, "text")) {
    throw Error(R"(content[{}] must be {{"type": "text", "text": ...}}: only text is supported there)",
                index);
  }
  return text_of(part["text"]);
}

std::string flat_text(const Json& message) {
  if (!message.contains("content") || message["content"].is_null()) return "";
  const Json& content = message["content"];
  if (content.is_string()) return text_of(content);
  if (!content.is_array()) throw Error("content must be a string, a list of parts or null");
  std::string text;
  for (size_t i = 0; i < content.size(); ++i) {
    text.append(i == 0 ? "" : "\n").append(text_of_part(content, i));
  }
  return text;
}

void use_usual_fields(Json& message) {
  use_usual_content(message);
  use_usual_calls(message);
}

}  // namespace moraine::history
