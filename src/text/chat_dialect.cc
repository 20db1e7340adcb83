#include "text/chat_dialect.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "text/history/message.h"
#include "text/history/order.h"
#include "text/jinja/strings.h"
#include "text/jinja/template.h"
#include "text/output/arguments.h"
#include "text/tool_list.h"

namespace moraine {
namespace {

using history::flat_text, history::has_string, history::role_of, history::text_of;

// Each is probed by a rendering.
constexpr size_t kMaxRoles = 32;

bool is_image(const Json& part) { return history::has_type(part, "image"); }

void translate_content(Json& message, const ChatDialect& dialect) {
  Json& content = message["content"];
  if (!content.is_array() || !dialect.content_forms_of(role_of(message)).parts) {
    if (content.is_array() && std::any_of(content.begin(), content.end(), is_image)) {
      throw Error("the chat template has no place for an image in this message");
    }
    return set_content(message, flat_text(message), dialect);
  }
  for (size_t i = 0; i < content.size(); ++i) {
    if (is_image(content[i])) continue;
    history::text_of_part(content, i);
    // Some clients write every field of every kind of part, and templates ask only which are there.
    for (const char* key : {"image", "image_url", "video"}) content[i].erase(key);
  }
}

Json& function_of(Json& call) { return call.contains("function") ? call["function"] : call; }

// A call that was cut short or is malformed stays in the history, together with the error that it caused.
void translate_arguments(Json& call, const ChatDialect& dialect) {
  Json& function = function_of(call);
  if (!has_string(function, "name")) throw Error("a tool call must have a function with a name");
  Json& arguments = function["arguments"];
  if (arguments.is_null() || (arguments.is_string() && text_of(arguments).empty())) {
    arguments = Json::object();
  }
  if (arguments.is_string() && dialect.takes_string_arguments) return;
  if (!arguments.is_object()) {
    arguments = arguments_as_object(arguments.is_string() ? text_of(arguments) : to_text(arguments));
  }
  if (!dialect.takes_object_arguments) arguments = jinja::tojson(arguments);
}

CallContent call_content_of(const Json& message) {
  if (!message.contains("content")) return CallContent::absent;
  if (message["content"].is_null()) return CallContent::null;
  return flat_text(message).empty() ? CallContent::empty : CallContent::text;
}

void move_calls_into_content(Json& message, const ChatDialect& dialect, const ToolFormat* format) {
  if (dialect.call_list_opener.empty() && format == nullptr) {
    throw Error("the chat template would leave tool_calls out of the prompt");
  }
  std::string text = flat_text(message);
  Json list = Json::array();
  for (Json& call : message["tool_calls"]) {
    translate_arguments(call, {.takes_string_arguments = false});
    const Json& function = function_of(call);
    if (dialect.call_list_opener.empty()) {
      text.append(text.empty() ? "" : "\n")
          .append(spell_call(text_of(function["name"]), function["arguments"], *format));
    } else {
      list.push_back({{"name", function["name"]}, {"arguments", function["arguments"]}});
    }
  }
  if (!list.empty()) text.append(dialect.call_list_opener).append(jinja::tojson(list));
  message.erase("tool_calls");
  set_content(message, text, dialect);
}

// A conversation may have begun with another model. The same id always gives the same nine characters.
void shorten_call_id(Json& holder, const char* key, const ChatDialect& dialect) {
  if (dialect.takes_any_call_id || !has_string(holder, key) || text_of(holder[key]).size() == 9) return;
  holder[key] = fmt::format("{:016x}", std::hash<std::string>()(text_of(holder[key]))).substr(0, 9);
}

// gpt-oss's template shows either as reasoning, and refuses both together.
void move_text_into_reasoning(Json& message) {
  if (!has_string(message, "thinking") || text_of(message["thinking"]).empty()) return;
  if (call_content_of(message) != CallContent::text) return;
  const std::string both = text_of(message["thinking"]) + "\n\n" + flat_text(message);
  for (const char* key : {"reasoning", "reasoning_content", "thinking"}) message[key] = both;
  message["content"] = "";
}

void append_calls(Json message, const ChatDialect& dialect, const ToolFormat* format, Json& out) {
  if (!message["tool_calls"].is_array()) throw Error("tool_calls must be a list");
  if (dialect.drops_tool_calls) {
    move_calls_into_content(message, dialect, format);
    return out.push_back(std::move(message));
  }
  for (Json& call : message["tool_calls"]) {
    translate_arguments(call, dialect);
    shorten_call_id(call, "id", dialect);
  }

  if (!dialect.takes_reasoning_beside_text) move_text_into_reasoning(message);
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
  for (const char* key : {"tool_calls", "function_call", "tool_call_id", "name", "reasoning",
                          "reasoning_content", "thinking"}) {
    if (message.contains(key) && message[key].empty()) message.erase(key);  // no string counts as empty
  }
}

// gpt-oss's template refuses an answer that quotes one. With a space of no width in it, it is text.
void break_channel_headers(Json& texts) {
  if (texts.is_structured()) {
    for (Json& member : texts) break_channel_headers(member);
  } else if (texts.is_string() && text_of(texts).find("<|channel|>") != std::string::npos) {
    texts = jinja::replace(text_of(texts), "<|", "<\u200B|");
  }
}

void append_message(Json message, const ChatDialect& dialect, const ToolFormat* calls, Json& out) {
  if (!has_string(message, "role")) throw Error("a message must be an object with a role");
  if (role_of(message) == "developer" && !dialect.takes_developer) message["role"] = "system";
  if (message.contains("images") && !message["images"].empty()) {  // Ollama's, which no template reads
    throw Error(R"("images" is not supported; send parts of type "image_url")");
  }
  erase_unused_fields(message);
  history::use_usual_fields(message);
  if (!dialect.takes_channel_headers && role_of(message) == "assistant") break_channel_headers(message);
  alias_reasoning(message);
  if (message.contains("reasoning_content")) message.emplace("reasoning", Json(message["reasoning_content"]));
  shorten_call_id(message, "tool_call_id", dialect);
  if (message.contains("tool_calls")) return append_calls(std::move(message), dialect, calls, out);
  translate_content(message, dialect);
  out.push_back(std::move(message));
}

void add_instruction(Json& messages, const std::string& instruction, const ChatDialect& dialect) {
  if (!history::is_instruction(messages[0])) messages.insert(messages.begin(), Json{{"role", "system"}});
  const std::string text = flat_text(messages[0]);
  set_content(messages[0], text + (text.empty() ? "" : "\n\n") + instruction, dialect);
}

void add_missing_properties(Json& parameters) {
  if (parameters.is_null()) parameters["type"] = "object";
  if (parameters.is_object() && parameters["properties"].is_null()) parameters["properties"] = Json::object();
}

// gpt-oss's template adds them to a string as they are.
void spell_defaults_of_choices(Json& function) {
  if (!function.contains("parameters") || !function["parameters"].contains("properties")) return;
  for (Json& schema : function["parameters"]["properties"]) {
    const bool is_choice = schema.contains("enum") || schema.contains("oneOf");
    if (is_choice && schema.contains("default") && !schema["default"].is_string()) {
      schema["default"] = to_text(schema["default"]);
    }
  }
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

void alias_reasoning(Json& message) {
  for (const char* key : {"reasoning_content", "thinking", "reasoning"}) {
    if (!has_string(message, key)) continue;
    const Json reasoning = message[key];
    message["reasoning_content"] = reasoning;
    message.emplace("thinking", Json(reasoning));
    return;
  }
}

Json translate_messages(const Json& messages, const ChatDialect& dialect, const std::string& instruction,
                        const ToolFormat* calls) {
  Json out = Json::array();
  for (size_t i = 0; i < messages.size(); ++i) {
    try {
      append_message(messages[i], dialect, calls, out);
    } catch (const Error& error) {
      throw Error("messages[{}]: {}", i, error.what());
    }
  }
  if (!instruction.empty()) add_instruction(out, instruction, dialect);
  out = history::arrange(std::move(out), dialect);
  refuse_dropped_roles(out, dialect);
  return out;
}

Json translate_tools(Json tools, const ChatDialect& dialect) {
  for (Json& tool : tools) {
    Json& function = function_of(tool);
    if (!function.is_object()) continue;
    if (!dialect.takes_undescribed_tools && function["description"].is_null()) function["description"] = "";
    if (!dialect.takes_tools_without_properties) add_missing_properties(function["parameters"]);
    if (!dialect.takes_any_default) spell_defaults_of_choices(function);
  }
  return tools;
}

}  // namespace moraine
