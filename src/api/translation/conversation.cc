#include "api/translation/conversation.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>

namespace moraine {
namespace {

// Some templates put nothing between parts, so texts of different messages get a blank line here.
void join_content(Content& content, Content more) {
  auto next = more.begin();
  if (!content.empty() && !more.empty() && !content.back().is_image() && !next->is_image()) {
    content.back().text += "\n\n" + next++->text;
  }
  std::move(next, more.end(), std::back_inserter(content));
}

void join_text(Content& content, std::string text) {
  if (!text.empty()) join_content(content, {{std::move(text)}});
}

Json chat_content(const Content& content) {
  if (content.empty()) return "";
  if (content.size() == 1 && !content.front().is_image()) return content.front().text;
  Json parts = Json::array();
  for (const ContentPart& part : content) {
    parts.push_back(part.is_image() ? Json{{"type", "image_url"},
                                           {"image_url", {{"url", part.text}, {"detail", part.detail}}}}
                                    : Json{{"type", "text"}, {"text", part.text}});
  }
  return parts;
}

bool shows_late_instructions_late(const ChatTemplate& chat_template, const std::string& role) {
  const auto say = [](std::string_view who, const char* word) {
    return Json{{"role", who}, {"content", word}};
  };
  const Json messages = {say("user", "quokka"), say(role, "numbat")};
  try {
    const std::string prompt = chat_template.render({.messages = messages});
    return prompt.find("numbat", prompt.find("quokka")) != std::string::npos;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void Conversation::add_instructions(const std::string& role, Content content, const std::string& path) {
  if (content.empty()) return;
  if (!has_begun_ || keeps_in_place(role)) {
    show_images_of_results();
    turns_.push_back({role, path, std::move(content)});
  } else if (turns_.back().role == "tool") {
    // After a message of the user, templates drop the reasoning that led to the call.
    join_content(turns_.back().content, std::move(content));
  } else {
    add_question(std::move(content), path);
  }
}

void Conversation::add_question(Content content, const std::string& path) {
  join_content(turn_of("user", path).content, std::move(content));
}

void Conversation::add_result(std::string call_id, Content content, const std::string& path) {
  Turn turn{.role = "tool", .path = path, .call_id = std::move(call_id)};
  for (ContentPart& part : content) {
    (part.is_image() ? images_of_results_ : turn.content).push_back(std::move(part));
  }
  turns_.push_back(std::move(turn));
  has_begun_ = true;
}

void Conversation::add_reasoning(std::string text, const std::string& path) {
  if (!text.empty()) join_text(turn_of("assistant", path).reasoning, std::move(text));
}

void Conversation::add_answer(std::string text, const std::string& path) {
  join_text(turn_of("assistant", path).content, std::move(text));
}

void Conversation::add_call(const std::string& id, const std::string& name, Json arguments,
                            const std::string& path) {
  Json function = {{"name", name}, {"arguments", std::move(arguments)}};
  turn_of("assistant", path)
      .calls.push_back({{"id", id}, {"type", "function"}, {"function", std::move(function)}});
}

int Conversation::num_calls() const {
  int count = 0;
  for (const Turn& turn : turns_) count += std::ssize(turn.calls);
  return count;
}

void Conversation::keep_reasoning(int num_turns) {
  bool is_current = true;
  bool has_reasoning = false;  // since the question before
  for (Turn& turn : std::views::reverse(turns_)) {
    if (turn.role == "user") {
      is_current = false;
      num_turns -= std::exchange(has_reasoning, false) ? 1 : 0;
    }
    if (!is_current && num_turns <= 0) turn.reasoning.clear();
    has_reasoning |= !turn.reasoning.empty();
  }
}

bool Conversation::reopen_answer() {
  if (turns_.empty() || turns_.back().role != "assistant" || !turns_.back().calls.empty()) return false;
  if (!turns_.back().content.empty()) return true;
  if (turns_.back().reasoning.empty()) turns_.pop_back();
  return false;
}

Json Conversation::messages() {
  show_images_of_results();
  Json messages = Json::array();
  for (const Turn& turn : turns_) {
    Json& message = messages.emplace_back(Json{{"role", turn.role}});
    message["content"] = turn.content.empty() && !turn.calls.empty() ? Json() : chat_content(turn.content);
    if (!turn.reasoning.empty()) message["reasoning"] = chat_content(turn.reasoning);
    if (!turn.calls.empty()) message["tool_calls"] = turn.calls;
    if (turn.role == "tool") message["tool_call_id"] = turn.call_id;
  }
  return messages;
}

void Conversation::locate(Failure& failure) const {
  const auto rename = [&](const std::string& place, const std::string& path) {
    if (!failure.message.starts_with(place)) return;
    failure.message.replace(0, place.size(), fmt::format("\"{}\":", path));
    failure.param = path;
  };
  for (size_t i = 0; i < turns_.size(); ++i) {
    rename(fmt::format("messages[{}]:", i), turns_[i].path);
    for (size_t j = 0; j < turns_[i].content.size(); ++j) {
      rename(fmt::format("\"messages\"[{}].content[{}]:", i, j), turns_[i].content[j].image_path);
    }
  }
}

Conversation::Turn& Conversation::turn_of(const std::string& role, const std::string& path) {
  show_images_of_results();
  if (turns_.empty() || turns_.back().role != role) turns_.push_back({role, path});
  has_begun_ = true;
  return turns_.back();
}

void Conversation::show_images_of_results() {
  if (images_of_results_.empty()) return;
  turns_.push_back({"user", turns_.back().path, std::exchange(images_of_results_, {})});
}

bool Conversation::keeps_in_place(const std::string& role) {
  if (!kept_in_place_.contains(role)) {
    kept_in_place_[role] = shows_late_instructions_late(chat_template_, role);
  }
  return kept_in_place_[role];
}

}  // namespace moraine
