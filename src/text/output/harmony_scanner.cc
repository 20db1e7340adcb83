#include "text/output/harmony_scanner.h"

#include <array>
#include <string>
#include <utility>

#include "text/output/harmony.h"

namespace moraine {
namespace {

constexpr std::string_view kRecipient = "to=";

// The word after `marker`, or nothing.
std::string_view header_field(std::string_view header, std::string_view marker) {
  const size_t at = header.find(marker);
  if (at == std::string_view::npos) return "";
  const std::string_view rest = trim_start(header.substr(at + marker.size()));
  return rest.substr(0, rest.find_first_of(" \t\r\n<"));
}

}  // namespace

HarmonyScanner::HarmonyScanner(Rules rules)
    : rules_(std::move(rules)),
      state_(rules_.open_message ? &HarmonyScanner::in_body : &HarmonyScanner::at_start),
      kind_(rules_.open_message.value_or(MessagePart::Kind::content)) {}

MessageParts HarmonyScanner::push(std::string_view text) {
  cursor_.extend(text);
  while ((this->*state_)()) {
  }
  return std::exchange(parts_, {});
}

MessageParts HarmonyScanner::finish(bool cut_short) {
  constexpr size_t kMaxHeaderBytes = 160;  // with a name of OpenAI's 64 characters
  cursor_.skip_rest();
  const bool is_cut_header =
      cut_short && state_ == &HarmonyScanner::in_header && cursor_.since(unsent_).size() <= kMaxHeaderBytes;
  if (!is_cut_header && state_ != &HarmonyScanner::after_end) send_until(cursor_.position());
  if (!cut_short || state_ == &HarmonyScanner::after_end) end_message();
  return std::exchange(parts_, {});
}

bool HarmonyScanner::at_start() {
  static constexpr std::array kFields = {harmony::kStart, harmony::kChannel, harmony::kConstrain, kRecipient};
  if (!cursor_.skip_space()) return false;
  const MarkerMatch message = cursor_.take({&harmony::kMessage, 1});
  const MarkerMatch field = message == MarkerMatch::no ? cursor_.take(kFields) : MarkerMatch::no;
  if (message == MarkerMatch::undecided || field == MarkerMatch::undecided) return false;
  if (message == MarkerMatch::yes) unsent_ = cursor_.position();
  state_ = field == MarkerMatch::yes ? &HarmonyScanner::in_header : &HarmonyScanner::in_body;
  return true;
}

bool HarmonyScanner::in_header() {
  static constexpr std::array kExits = {harmony::kMessage, harmony::kEnd, harmony::kCall, harmony::kReturn};
  const TextCursor::Found exit = cursor_.seek(kExits);
  if (!exit.marker) return false;
  if (cursor_.since(exit.text_end) == harmony::kMessage) {
    begin_message(cursor_.between(unsent_, exit.text_end));
    state_ = &HarmonyScanner::in_body;
  } else {
    send_until(exit.text_end);
    state_ = &HarmonyScanner::after_end;
  }
  return true;
}

bool HarmonyScanner::in_body() {
  const bool runs_to_the_end = rules_.is_answer_prescribed && kind_ == MessagePart::Kind::content;
  const TextCursor::Found end = runs_to_the_end ? cursor_.seek({}) : cursor_.seek(harmony::kMessageEnds);
  send_until(end.text_end);
  if (end.marker && !arguments_.in_string()) state_ = &HarmonyScanner::after_end;
  return end.marker;
}

// An end that no header follows was only quoted.
bool HarmonyScanner::after_end() {
  static constexpr std::array kFields = {harmony::kStart, harmony::kChannel};
  if (!cursor_.skip_space()) return false;
  const size_t begin = cursor_.position();
  const MarkerMatch field = cursor_.take(kFields);
  if (field == MarkerMatch::undecided) return false;
  if (field == MarkerMatch::yes) {
    end_message();
    unsent_ = begin;
  }
  state_ = field == MarkerMatch::yes ? &HarmonyScanner::in_header : &HarmonyScanner::in_body;
  return true;
}

// The recipient may stand before or after the channel, and a call may be on any channel.
void HarmonyScanner::begin_message(std::string_view header) {
  constexpr std::string_view kFunctions = "functions.";
  const std::string_view recipient = header_field(header, kRecipient);
  const bool is_function = recipient.starts_with(kFunctions) && recipient != kFunctions;
  const std::string_view name = recipient.substr(is_function ? kFunctions.size() : 0);
  const bool is_call = rules_.reads_calls && !name.empty() && (is_function || rules_.tools.has(name));
  if (is_call) {
    kind_ = MessagePart::Kind::call;
    parts_.push_back({.kind = kind_, .name = std::string(name)});
  } else if (rules_.reads_reasoning && header_field(header, harmony::kChannel) == "analysis") {
    kind_ = MessagePart::Kind::reasoning;
  }
  // A message for a tool that cannot be called keeps its header, which alone says what it is.
  const bool is_for_tool = !name.empty() && name != "assistant" && name != "user" && name != "all";
  if (is_call || !is_for_tool) unsent_ = cursor_.position();
}

void HarmonyScanner::end_message() {
  if (kind_ == MessagePart::Kind::call && !has_text_) append_part(parts_, {.kind = kind_, .text = "{}"});
  kind_ = MessagePart::Kind::content;
  has_text_ = false;
  arguments_ = {};
}

// Messages of one kind are joined by a line break, as vLLM joins them.
void HarmonyScanner::send_until(size_t end) {
  std::string_view written = cursor_.between(std::exchange(unsent_, end), end);
  if (kind_ == MessagePart::Kind::call && !has_text_) written = trim_start(written);
  if (written.empty()) return;
  const bool begins = !std::exchange(has_text_, true);
  std::string text;
  if (kind_ == MessagePart::Kind::call) {
    for (const char byte : written) {
      arguments_.next(byte);
      text += arguments_.repaired(byte);
    }
  } else {
    if (begins && !kinds_with_text_.insert(kind_).second) text = "\n";
    text += written;
  }
  append_part(parts_, {.kind = kind_, .text = std::move(text)});
}

}  // namespace moraine
