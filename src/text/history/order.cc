#include "text/history/order.h"

#include <algorithm>
#include <utility>

#include "text/history/message.h"

namespace moraine::history {
namespace {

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

void put_text_first(Json& message, const std::string& text, const ChatDialect& dialect) {
  if (Json& content = message["content"]; content.is_array()) {
    content.insert(content.begin(), text_part(text));
  } else {
    set_content(message, text + flat_text(message), dialect);
  }
}

bool is_question(const Json& message) { return role_of(message) == "user"; }

Json empty_turn(const char* role, const ChatDialect& dialect) {
  Json message = {{"role", role}};
  set_content(message, "", dialect);
  return message;
}

Json as_question(Json message, const ChatDialect& dialect) {
  Json question = {{"role", "user"}, {"content", message["content"]}};
  if (!message["content"].is_array() || !dialect.content_forms_of("user").parts) {
    set_content(question, flat_text(message), dialect);
  }
  return question;
}

// A client that shortens its history may keep a result without its call.
void let_user_show_results(Json& messages, const ChatDialect& dialect) {
  const auto id_in = [](const Json& holder, const char* key) {
    return has_string(holder, key) ? text_of(holder[key]) : "";
  };
  std::set<std::string> open_calls;
  for (Json& message : messages) {
    if (role_of(message) != "tool") {
      open_calls.clear();
      if (!message.contains("tool_calls")) continue;
      for (const Json& call : message["tool_calls"]) open_calls.insert(id_in(call, "id"));
      continue;
    }
    const bool has_place = open_calls.empty() ? dialect.takes_lone_results
                                              : dialect.takes_results_of_other_calls ||
                                                    open_calls.contains(id_in(message, "tool_call_id"));
    if (dialect.takes_results && has_place) continue;
    message = as_question(std::move(message), dialect);
    put_text_first(message, "A tool returned:\n", dialect);
    open_calls.clear();
  }
}

void add_missing_question(Json& messages, const ChatDialect& dialect) {
  const auto first = std::find_if_not(messages.begin(), messages.end(), is_instruction);
  const bool starts_with_call = first != messages.end() && first->contains("tool_calls");
  if ((starts_with_call && !dialect.takes_call_before_question) ||
      (!dialect.takes_no_question && std::none_of(first, messages.end(), is_question))) {
    messages.insert(first, empty_turn("user", dialect));
  }
}

void join_messages(Json& earlier, Json later, const ChatDialect& dialect) {
  Json& content = earlier["content"];
  if (content.is_string() && later["content"].is_string()) {
    content.get_ref<std::string&>().append("\n\n").append(text_of(later["content"]));
    return;
  }
  if (content.is_string()) content = Json::array({text_part(text_of(content))});
  put_text_first(later, "\n\n", dialect);
  if (later["content"].is_string()) return content.push_back(text_part(text_of(later["content"])));
  for (Json& part : later["content"]) content.push_back(std::move(part));
}

// As Mistral's templates count turns: calls and their results belong to an answer that is still to come.
Json alternate(Json messages, const ChatDialect& dialect) {
  Json out = Json::array();
  bool awaits_answer = false;
  for (Json& message : messages) {
    const bool is_answer = role_of(message) == "assistant";
    if (is_question(message) || is_answer) {
      const bool has_calls = message.contains("tool_calls");
      if (!out.empty() && role_of(out.back()) == role_of(message) && !has_calls &&
          !out.back().contains("tool_calls")) {
        join_messages(out.back(), std::move(message), dialect);
        continue;
      }
      if (is_answer != awaits_answer) out.push_back(empty_turn(is_answer ? "user" : "assistant", dialect));
      awaits_answer = !is_answer || has_calls;
    }
    out.push_back(std::move(message));
  }
  return out;
}

// Puts it where Mistral's templates do while the user's message is the last, so the prefix stays the same.
void move_system_into_last_question(Json& messages, const ChatDialect& dialect) {
  const auto question = std::find_if(messages.rbegin(), messages.rend(), is_question);
  if (!is_instruction(messages[0]) || question == messages.rend() || question == messages.rbegin()) return;
  put_text_first(*question, flat_text(messages[0]) + "\n\n", dialect);
  messages.erase(0);
}

}  // namespace

Json arrange(Json messages, const ChatDialect& dialect) {
  if (has_misplaced_instructions(messages, dialect)) {
    messages = gather_instructions(std::move(messages), dialect);
  }
  if (!dialect.takes_system && role_of(messages[0]) == "system") {
    messages[0] = as_question(messages[0], dialect);
  }
  if (!dialect.takes_parallel_calls) messages = separate_calls(std::move(messages), dialect);
  if (!dialect.takes_results_in_any_order) order_results_by_calls(messages.get_ref<Json::array_t&>());
  let_user_show_results(messages, dialect);
  add_missing_question(messages, dialect);
  if (!dialect.takes_turns_in_any_order) messages = alternate(std::move(messages), dialect);
  if (dialect.drops_system_unless_user_is_last) move_system_into_last_question(messages, dialect);
  return messages;
}

}  // namespace moraine::history
