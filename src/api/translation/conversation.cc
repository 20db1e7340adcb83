#include "api/translation/conversation.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>

#include "api/media/parts.h"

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
  const bool has_own_turn = !has_begun_ || keeps_in_place(role);
  if (has_begun_ && has_own_turn) show_images_aside();
  content = set_images_aside(std::move(content));
  if (content.empty()) return;
  if (has_own_turn) {
    turns_.push_back({role, path, std::move(content)});
  } else if (turns_.back().role == "tool") {
    // After a message of the user, templates drop the reasoning that led to the call.
    join_content(turns_.back().content, std::move(content));
  } else {
    add_question(std::move(content), path);
  }
}

void Conversation::add_question(Content content, const std::string& path) {
  Content& earlier = turn_of("user", path).content;
  note_unread_images(earlier);
  join_content(earlier, std::move(content));
}

void Conversation::add_result(std::string call_id, Content content, const std::string& path) {
  turns_.push_back({.role = "tool",
                    .path = path,
                    .content = set_images_aside(std::move(content)),
                    .call_id = std::move(call_id)});
  has_begun_ = true;
}

void Conversation::add_summary(const std::string& summary, const std::string& path) {
  add_question({{"A summary of the conversation so far:\n" + summary}}, path);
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

Content Conversation::set_images_aside(Content content) {
  note_unread_images(content);
  Content rest;
  for (ContentPart& part : content) (part.is_image() ? images_aside_ : rest).push_back(std::move(part));
  return rest;
}

void Conversation::forget_turns() {
  const auto is_instruction = [](const Turn& turn) {
    return turn.role == "system" || turn.role == "developer";
  };
  turns_.erase(std::ranges::find_if_not(turns_, is_instruction), turns_.end());
  images_aside_.clear();
  has_begun_ = false;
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
  show_images_aside();
  if (turns_.empty() || turns_.back().role != "assistant" || !turns_.back().calls.empty()) return false;
  if (!turns_.back().content.empty()) return true;
  if (turns_.back().reasoning.empty()) turns_.pop_back();
  return false;
}

Json Conversation::messages() {
  show_images_aside();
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
  show_images_aside();
  if (turns_.empty() || turns_.back().role != role) turns_.push_back({role, path});
  has_begun_ = true;
  return turns_.back();
}

// A chat refuses those in the user's last message as new, and puts notes for all others. This is for images
// that may end up in that message without being new.
void Conversation::note_unread_images(Content& content) const {
  for (ContentPart& part : content) {
    if (part.is_image() && !reads_images_) part = {note_on_unread("An image")};
  }
}

void Conversation::show_images_aside() {
  if (images_aside_.empty()) return;
  const std::string path = images_aside_.front().image_path;
  turns_.push_back({"user", path, std::exchange(images_aside_, {})});
}

bool Conversation::keeps_in_place(const std::string& role) {
  if (!kept_in_place_.contains(role)) {
    kept_in_place_[role] = shows_late_instructions_late(chat_template_, role);
  }
  return kept_in_place_[role];
}

}  // namespace moraine
