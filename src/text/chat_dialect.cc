#include "text/chat_dialect.h"

#include <algorithm>
#include <utility>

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

bool is_image(const Json& part) { return has_string(part, "type") && text_of(part["type"]) == "image"; }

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
  for (size_t i = 0; i < content.size(); ++i) {
    text.append(i == 0 ? "" : "\n").append(text_of_part(content, i));
  }
  return text;
}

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
    text_of_part(content, i);
    // Some clients write every field of every kind of part, and templates ask only which are there.
    for (const char* key : {"image", "image_url", "video"}) content[i].erase(key);
  }
}

Json& function_of(Json& call) { return call.contains("function") ? call["function"] : call; }

void translate_arguments(Json& call, const ChatDialect& dialect) {
  Json& function = function_of(call);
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

void move_calls_into_content(Json& message, const ChatDialect& dialect) {
  if (dialect.call_list_opener.empty()) {
    throw Error(
        "the chat template would leave tool_calls out of the prompt; serve another with --chat-template");
  }
  Json list = Json::array();
  for (Json& call : message["tool_calls"]) {
    translate_arguments(call, {.takes_string_arguments = false});
    const Json& function = function_of(call);
    list.push_back({{"name", function["name"]}, {"arguments", function["arguments"]}});
  }
  message.erase("tool_calls");
  set_content(message, flat_text(message).append(dialect.call_list_opener) + jinja::tojson(list), dialect);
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

void append_calls(Json message, const ChatDialect& dialect, Json& out) {
  if (!message["tool_calls"].is_array()) throw Error("tool_calls must be a list");
  if (dialect.drops_tool_calls) {
    move_calls_into_content(message, dialect);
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
  for (const char* key :
       {"tool_calls", "tool_call_id", "name", "reasoning", "reasoning_content", "thinking"}) {
    if (message.contains(key) && message[key].empty()) message.erase(key);  // no string counts as empty
  }
}

// No template reads Ollama's images, or OpenAI's older calls and its sound.
void refuse_unread_fields(const Json& message) {
  for (const auto& [key, instead] : {std::pair("images", R"(parts of type "image_url")"),
                                     {"function_call", R"("tool_calls")"},
                                     {"audio", "text"}}) {
    if (message.contains(key) && !message[key].empty()) {
      throw Error(R"("{}" is not supported; send {})", key, instead);
    }
  }
}

void append_message(Json message, const ChatDialect& dialect, Json& out) {
  if (!has_string(message, "role")) throw Error("a message must be an object with a role");
  if (role_of(message) == "developer" && !dialect.takes_developer) message["role"] = "system";
  refuse_unread_fields(message);
  erase_unused_fields(message);
  alias_reasoning(message);
  if (message.contains("reasoning_content")) message.emplace("reasoning", Json(message["reasoning_content"]));
  shorten_call_id(message, "tool_call_id", dialect);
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

void add_instruction(Json& messages, const std::string& instruction, const ChatDialect& dialect) {
  if (!is_instruction(messages[0])) messages.insert(messages.begin(), Json{{"role", "system"}});
  const std::string text = flat_text(messages[0]);
  set_content(messages[0], text + (text.empty() ? "" : "\n\n") + instruction, dialect);
}

// Gives each call a message of its own, which its result follows.
Json separate_calls(Json messages, const ChatDialect& dialect) {
  Json out = Json::array();
  for (size_t i = 0; i < messages.size(); ++i) {
    Json& message = messages[i];
    if (message.is_null()) continue;  // a result that has moved
    if (!message.contains("tool_calls") || message["tool_calls"].size() == 1) {
      out.push_back(std::move(message));
      continue;
    }
    std::multimap<std::string, size_t> results;  // by call id
    for (size_t j = i + 1; j < messages.size() && role_of(messages[j]) == "tool"; ++j) {
      if (messages[j].contains("tool_calls")) break;
      if (has_string(messages[j], "tool_call_id")) results.emplace(text_of(messages[j]["tool_call_id"]), j);
    }
    const Json calls = std::move(message["tool_calls"]);
    for (const Json& call : calls) {
      message["tool_calls"] = Json::array({call});
      out.push_back(std::exchange(message, Json{{"role", "assistant"}}));
      set_call_content(message, *dialect.call_contents.begin(), dialect);
      if (!has_string(call, "id") || !results.contains(text_of(call["id"]))) continue;
      out.push_back(std::move(messages[results.extract(text_of(call["id"])).mapped()]));
    }
  }
  return out;
}

// A result that names no call keeps its place after the one before it.
void order_results_by_calls(Json::array_t& messages) {
  const auto is_result = [](const Json& message) { return role_of(message) == "tool"; };
  for (auto caller = messages.begin(); caller != messages.end(); ++caller) {
    if (is_result(*caller) || !caller->contains("tool_calls")) continue;
    std::map<std::string, size_t> places;
    for (const Json& call : (*caller)["tool_calls"]) {
      if (has_string(call, "id")) places.emplace(text_of(call["id"]), places.size());
    }
    std::multimap<size_t, Json> results;
    size_t place = 0;
    for (auto result = caller + 1; result != messages.end() && is_result(*result); ++result) {
      const std::string id = has_string(*result, "tool_call_id") ? text_of((*result)["tool_call_id"]) : "";
      if (places.contains(id)) place = places[id];
      results.emplace(place, std::move(*result));
    }
    for (auto& [order, result] : results) *++caller = std::move(result);
  }
}

// Puts it where Mistral's templates do while the user's message is the last, so the prefix stays the same.
void move_system_into_last_question(Json& messages, const ChatDialect& dialect) {
  const auto is_question = [](const Json& message) { return role_of(message) == "user"; };
  const auto question = std::find_if(messages.rbegin(), messages.rend(), is_question);
  if (!is_instruction(messages[0]) || question == messages.rend() || question == messages.rbegin()) return;
  const std::string system = flat_text(messages[0]) + "\n\n";
  if (Json& content = (*question)["content"]; content.is_array()) {
    content.insert(content.begin(), Json{{"type", "text"}, {"text", system}});
  } else {
    set_content(*question, system + flat_text(*question), dialect);
  }
  messages.erase(0);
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

Json translate_messages(const Json& messages, const ChatDialect& dialect, const std::string& instruction) {
  Json out = Json::array();
  for (size_t i = 0; i < messages.size(); ++i) {
    try {
      append_message(messages[i], dialect, out);
    } catch (const Error& error) {
      throw Error("messages[{}]: {}", i, error.what());
    }
  }
  if (!instruction.empty()) add_instruction(out, instruction, dialect);
  if (has_misplaced_instructions(out, dialect)) out = gather_instructions(std::move(out), dialect);
  if (!dialect.takes_parallel_calls) out = separate_calls(std::move(out), dialect);
  if (!dialect.takes_results_in_any_order) order_results_by_calls(out.get_ref<Json::array_t&>());
  if (dialect.drops_system_unless_user_is_last) move_system_into_last_question(out, dialect);
  refuse_dropped_roles(out, dialect);
  return out;
}

Json translate_tools(Json tools, const ChatDialect& dialect) {
  if (dialect.takes_undescribed_tools) return tools;
  for (Json& tool : tools) {
    Json& function = function_of(tool);
    if (function.is_object() && function["description"].is_null()) function["description"] = "";
  }
  return tools;
}

}  // namespace moraine
