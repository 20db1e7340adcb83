#include "text/chat_dialect.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "text/jinja/template.h"

namespace moraine {
namespace {

// Each is probed by a rendering.
constexpr size_t kMaxRoles = 32;

const std::string& text_of(const Json& string) { return string.get_ref<const std::string&>(); }

const std::string& role_of(const Json& message) { return text_of(message["role"]); }

bool has_string(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_string();
}

bool is_instruction(const Json& message) {
  return role_of(message) == "system" || role_of(message) == "developer";
}

bool is_picture(const Json& part) { return has_string(part, "type") && text_of(part["type"]) == "image"; }

const std::string& text_of_part(const Json& content, size_t index) {
  const Json& part = content[index];
  if (!has_string(part, "type") || text_of(part["type"]) != "text" || !has_string(part, "text")) {
    throw Error(R"(content[{}] must be {{"type": "text", "text": ...}}: only text is supported there)",
                index);
  }
  return text_of(part["text"]);
}

// The text of a message in any form. Parts are joined by a newline, as vLLM joins them.
std::string flat_text(const Json& message) {
  if (!message.contains("content") || message["content"].is_null()) return "";
  const Json& content = message["content"];
  if (content.is_string()) return text_of(content);
  if (!content.is_array()) throw Error("content must be a string, a list of parts or null");
  std::string text;
  for (size_t i = 0; i < content.size(); ++i)
    text.append(i == 0 ? "" : "\n").append(text_of_part(content, i));
  return text;
}

void translate_content(Json& message, const ChatDialect& dialect) {
  Json& content = message["content"];
  if (!content.is_array() || !dialect.content_forms_of(role_of(message)).parts) {
    if (content.is_array() && std::any_of(content.begin(), content.end(), is_picture)) {
      throw Error("the chat template has no place for a picture in this message");
    }
    return set_content(message, flat_text(message), dialect);
  }
  for (size_t i = 0; i < content.size(); ++i) {
    if (is_picture(content[i])) continue;
    text_of_part(content, i);
    // Some clients write every field of every kind of part, and templates ask only which are there.
    for (const char* key : {"image", "image_url", "video"}) content[i].erase(key);
  }
}

void translate_arguments(Json& call, const ChatDialect& dialect) {
  Json& function = call.contains("function") ? call["function"] : call;
  if (!has_string(function, "name")) throw Error("a tool call must have a function with a name");
  Json& arguments = function["arguments"];
  if (arguments.is_null() || (arguments.is_string() && text_of(arguments).empty())) {
    arguments = Json::object();
  }
  if (arguments.is_string()) {
    if (dialect.takes_string_arguments) return;
    arguments = parse_json(text_of(arguments), "a tool call's arguments");
  }
  if (!arguments.is_object()) throw Error("a tool call's arguments must be a JSON object");
  if (!dialect.takes_object_arguments) arguments = jinja::tojson(arguments);
}

CallContent call_content_of(const Json& message) {
  if (!message.contains("content")) return CallContent::absent;
  if (message["content"].is_null()) return CallContent::null;
  return flat_text(message).empty() ? CallContent::empty : CallContent::text;
}

void append_calls(Json message, const ChatDialect& dialect, Json& out) {
  if (dialect.drops_tool_calls) {
    throw Error(
        "the chat template would leave tool_calls out of the prompt; serve another with --chat-template");
  }
  if (!message["tool_calls"].is_array()) throw Error("tool_calls must be a list");
  for (Json& call : message["tool_calls"]) translate_arguments(call, dialect);

  const CallContent given = call_content_of(message);
  if (given == CallContent::text || given == CallContent::empty) translate_content(message, dialect);
  if (!dialect.call_contents.contains(given)) {
    // A template that shows calls only in a message without text gets the text as a message of its own.
    if (given == CallContent::text) {
      out.push_back(message);
      out.back().erase("tool_calls");
    }
    set_call_content(message, *dialect.call_contents.begin(), dialect);
  }
  out.push_back(std::move(message));
}

// Clients write unused fields as null or empty, where templates ask only whether they are there.
void erase_unused_fields(Json& message) {
  for (const char* key : {"tool_calls", "tool_call_id", "name", "reasoning", "reasoning_content"}) {
    if (message.contains(key) && message[key].empty()) message.erase(key);  // no string counts as empty
  }
}

void give_reasoning_both_names(Json& message) {
  if (!message.contains("reasoning") && !message.contains("reasoning_content")) return;
  const Json reasoning = message[message.contains("reasoning") ? "reasoning" : "reasoning_content"];
  for (const char* key : {"reasoning", "reasoning_content"}) {
    if (!message.contains(key)) message[key] = reasoning;
  }
}

void append_message(Json message, const ChatDialect& dialect, Json& out) {
  if (!has_string(message, "role")) throw Error("a message must be an object with a role");
  if (role_of(message) == "developer" && !dialect.takes_developer) message["role"] = "system";
  erase_unused_fields(message);
  give_reasoning_both_names(message);
  if (message.contains("tool_calls")) return append_calls(std::move(message), dialect, out);
  translate_content(message, dialect);
  out.push_back(std::move(message));
}

bool has_misplaced_instructions(const Json& messages, const ChatDialect& dialect) {
  size_t count = 0;
  for (size_t i = 0; i < messages.size(); ++i) {
    if (!is_instruction(messages[i])) continue;
    if ((count < i && !dialect.takes_late_system) || (count > 0 && !dialect.takes_several_systems)) {
      return true;
    }
    ++count;
  }
  return false;
}

// Makes all system and developer messages one, at the start.
Json gather_instructions(Json messages, const ChatDialect& dialect) {
  Json gathered = Json::array();
  gathered.push_back(Json());
  std::string text;
  for (Json& message : messages) {
    if (!is_instruction(message)) {
      gathered.push_back(std::move(message));
      continue;
    }
    text.append(text.empty() ? "" : "\n\n").append(flat_text(message));
    if (gathered[0].is_null()) gathered[0] = std::move(message);
  }
  set_content(gathered[0], text, dialect);
  return gathered;
}

void refuse_dropped_roles(const Json& messages, const ChatDialect& dialect) {
  std::set<std::string> roles;
  for (const Json& message : messages) {
    if (!roles.insert(role_of(message)).second) continue;
    if (roles.size() > kMaxRoles) throw Error("the messages have more than {} different roles", kMaxRoles);
    if (dialect.drops_role(role_of(message))) {
      throw Error("the chat template would leave messages with the role '{:.100}' out of the prompt",
                  role_of(message));
    }
  }
}

}  // namespace

ContentForms ChatDialect::content_forms_of(const std::string& role) const {
  const auto found = content_forms.find(content_forms.contains(role) ? role : "user");
  return found == content_forms.end() ? ContentForms() : found->second;
}

void set_content(Json& message, const std::string& text, const ChatDialect& dialect) {
  const bool as_string = dialect.content_forms_of(role_of(message)).string;
  Json& content = message["content"];
  content = as_string ? Json(text) : Json::array();
  if (as_string) return;
  content[0]["type"] = "text";
  content[0]["text"] = text;
}

void set_call_content(Json& message, CallContent content, const ChatDialect& dialect) {
  if (content == CallContent::absent) {
    message.erase("content");
  } else if (content == CallContent::null) {
    message["content"] = nullptr;
  } else {
    set_content(message, "", dialect);
  }
}

Json translate_messages(const Json& messages, const ChatDialect& dialect) {
  Json out = Json::array();
  for (size_t i = 0; i < messages.size(); ++i) {
    try {
      append_message(messages[i], dialect, out);
    } catch (const Error& error) {
      throw Error("messages[{}]: {}", i, error.what());
    }
  }
  if (has_misplaced_instructions(out, dialect)) out = gather_instructions(std::move(out), dialect);
  refuse_dropped_roles(out, dialect);
  return out;
}

}  // namespace moraine
