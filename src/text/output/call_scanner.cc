#include "text/output/call_scanner.h"

#include <utility>

namespace moraine {
namespace {

constexpr std::string_view kAfterCallName = " \t\r\n<>[{`";

bool is_arguments_key(std::string_view key) { return key == "arguments" || key == "parameters"; }

std::string_view without_quotes(std::string_view name) {
  const bool is_quoted =
      name.size() >= 2 && name.front() == name.back() && (name[0] == '"' || name[0] == '\'');
  return is_quoted ? name.substr(1, name.size() - 2) : name;
}

}  // namespace

CallScanner::CallScanner(const ToolFormat* format, DeclaredTools tools, CallPlaces places)
    : format_(format),
      tools_(std::move(tools)),
      places_(places),
      ignores_openers_(format == nullptr || places == CallPlaces::start_of_answer),
      state_(&CallScanner::in_content) {
  if (format == nullptr) return;
  if (format->unmarked != UnmarkedCalls::none || ignores_openers_) state_ = &CallScanner::at_start;
  starts_ = format->openers;
  if (format->unmarked == UnmarkedCalls::objects && places == CallPlaces::anywhere) starts_.emplace_back("{");
}

MessageParts CallScanner::push(std::string_view text) {
  cursor_.extend(text);
  while ((this->*state_)()) {
  }
  return std::exchange(parts_, {});
}

MessageParts CallScanner::finish(bool cut_short) {
  if (state_ == &CallScanner::after_tagged_value && !cut_short) end_tagged_arguments();
  cursor_.skip_rest();
  if (!attempt_.is_call) send_content(cursor_.position());
  return std::exchange(parts_, {});
}

// Around calls

bool CallScanner::at_start() {
  if (!cursor_.skip_space()) return false;
  if (format_->unmarked == UnmarkedCalls::objects && cursor_.peek() == '{') return enter_envelope(false);
  if (format_->unmarked == UnmarkedCalls::list && cursor_.peek() == '[' &&
      places_ != CallPlaces::start_of_answer) {
    cursor_.advance();
    return enter(&CallScanner::in_unmarked_list);
  }
  const MarkerMatch opener = ignores_openers_ ? cursor_.take(format_->openers) : MarkerMatch::no;
  return opener != MarkerMatch::undecided &&
         enter(opener == MarkerMatch::yes ? &CallScanner::after_opener : &CallScanner::in_content);
}

bool CallScanner::in_unmarked_list() {
  if (!cursor_.skip_space()) return false;
  attempt_.opens_list = true;
  return cursor_.peek() == '{' ? enter_envelope(false) : leave_attempt();
}

bool CallScanner::in_content() {
  attempt_ = {};
  const TextCursor::Found opener = ignores_openers_ ? cursor_.seek({}) : cursor_.seek(starts_);
  send_content(opener.text_end);
  if (!opener.marker) return false;
  if (cursor_.since(opener.text_end) != "{") return enter(&CallScanner::after_opener);
  attempt_ = {.has_opener = false, .amid_text = true, .in_envelope = true};
  return enter(&CallScanner::before_member);
}

bool CallScanner::after_opener() {
  if (!cursor_.skip_space()) return false;
  const MarkerMatch skipped = cursor_.take(format_->before_name);
  if (skipped != MarkerMatch::no) return skipped == MarkerMatch::yes;
  return cursor_.peek() == '{' ? enter_envelope(true) : enter(&CallScanner::in_name);
}

bool CallScanner::in_name() {
  if (!cursor_.skip_to_any(kAfterCallName)) return false;
  const std::string_view written = cursor_.since(state_begin_);
  attempt_.name = format_->quotes_names ? without_quotes(written) : written;
  if (format_->ids == CallIdStyle::numbered_name) {
    attempt_.id = "functions." + attempt_.name;
    attempt_.name = attempt_.name.substr(0, attempt_.name.rfind(':'));
  }
  return attempt_.name.empty() ? leave_attempt() : enter(&CallScanner::after_name);
}

bool CallScanner::in_id() { return cursor_.skip_to_any(kAfterCallName) && enter(&CallScanner::after_name); }

bool CallScanner::after_name() {
  if (!cursor_.skip_space()) return false;
  MarkerMatch match = cursor_.take(format_->after_name);
  if (match != MarkerMatch::no) return match == MarkerMatch::yes;
  match = cursor_.take(format_->before_id);
  if (match != MarkerMatch::no) return match == MarkerMatch::yes && enter(&CallScanner::in_id);
  match = take_tag();
  if (match != MarkerMatch::no) return match == MarkerMatch::yes;
  if (cursor_.peek() != '{' || !begin_call()) return leave_attempt();
  return enter(format_->quote.empty() ? &CallScanner::in_json_arguments : &CallScanner::in_gemma_arguments);
}

bool CallScanner::after_call() {
  if (!cursor_.skip_space()) return false;
  unsent_ = cursor_.position();
  const MarkerMatch closer = cursor_.take(format_->closers);
  if (closer != MarkerMatch::no) return closer == MarkerMatch::yes;
  attempt_ = {};
  return cursor_.peek() == '{' ? enter_envelope(false) : enter(&CallScanner::in_content);
}

// {"name": ..., "arguments": ...}

bool CallScanner::enter_envelope(bool has_opener) {
  attempt_.has_opener = has_opener;
  attempt_.in_envelope = true;
  cursor_.advance();
  return enter(&CallScanner::before_member);
}

bool CallScanner::before_member() {
  if (!cursor_.skip_space()) return false;
  const char next = cursor_.peek();
  if (next == '"') return enter(&CallScanner::in_member_key);
  const bool lacks_first_key = attempt_.opens_list && attempt_.key.empty();
  if ((next != ',' && next != '}') || lacks_first_key) return leave_attempt();
  cursor_.advance();
  return next == ',' || end_envelope();
}

bool CallScanner::in_member_key() {
  if (!skip_json_value()) return false;
  const std::string_view written = cursor_.since(state_begin_);
  // A grammar has to know every start that makes a list one of calls.
  if (attempt_.opens_list && attempt_.key.empty() && written != R"("name")" && written != R"("arguments")") {
    return leave_attempt();
  }
  const std::string& key = attempt_.key = json_string_in(written).value_or("");
  // An answer that is merely JSON should not be held back for long.
  const bool is_usual = is_arguments_key(key) || key == "name" || key == "type" || key == "id";
  const bool goes_on = is_usual || attempt_.has_opener || attempt_.is_call;
  return goes_on ? enter(&CallScanner::after_member_key) : leave_attempt();
}

bool CallScanner::after_member_key() {
  if (!cursor_.skip_space()) return false;
  if (cursor_.peek() != ':') return leave_attempt();
  cursor_.advance();
  return enter(&CallScanner::before_member_value);
}

bool CallScanner::before_member_value() {
  if (!cursor_.skip_space()) return false;
  const bool streams = is_arguments_key(attempt_.key) && cursor_.peek() == '{' && begin_call();
  return enter(streams ? &CallScanner::in_json_arguments : &CallScanner::in_member_value);
}

bool CallScanner::in_member_value() {
  if (!skip_json_value()) return false;
  const std::string_view value = trim_end(cursor_.since(state_begin_));
  if (attempt_.key == "name") {
    attempt_.name = json_string_in(value).value_or("");
    if (!attempt_.has_opener && !tools_.has(attempt_.name)) return leave_attempt();
    if (attempt_.opens_list && value.find('\\') != std::string_view::npos) return leave_attempt();
  } else if (is_arguments_key(attempt_.key) && value != "null") {
    attempt_.held_arguments = json_string_in(value).value_or(std::string(value));
  }
  return enter(&CallScanner::before_member);
}

bool CallScanner::end_envelope() {
  if (!attempt_.amid_text && is_json_object(attempt_.held_arguments) && begin_call()) {
    send_arguments(attempt_.held_arguments);
  }
  return leave_attempt();
}

bool CallScanner::skip_json_value() {
  while (!cursor_.at_end()) {
    const JsonExtent::Place place = json_.next(cursor_.peek());
    if (place != JsonExtent::Place::outside) cursor_.advance();
    if (place != JsonExtent::Place::inside) return true;
  }
  return false;
}

bool CallScanner::in_json_arguments() {
  std::string text;
  JsonExtent::Place place = JsonExtent::Place::inside;
  while (place == JsonExtent::Place::inside && !cursor_.at_end()) {
    const char byte = cursor_.peek();
    place = json_.next(byte);
    if (place == JsonExtent::Place::outside) break;
    text += json_.repaired(byte);
    cursor_.advance();
  }
  send_arguments(std::move(text));
  if (place == JsonExtent::Place::inside) return false;
  return attempt_.in_envelope ? enter(&CallScanner::before_member) : leave_attempt();
}

bool CallScanner::in_gemma_arguments() {
  std::string json;
  const bool has_ended = attempt_.gemma_object.read(cursor_, format_->quote, json);
  send_arguments(std::move(json));
  return has_ended && leave_attempt();
}

// Tagged values, which become one JSON object

// Goes on to the next key or past the last value, if the tag for either stands here.
MarkerMatch CallScanner::take_tag() {
  MarkerMatch match = cursor_.take(format_->before_key);
  if (match == MarkerMatch::yes) {
    begin_call();
    end_tagged_value();
    enter(&CallScanner::in_tagged_key);
  }
  if (match != MarkerMatch::no) return match;
  match = cursor_.take(format_->after_arguments);
  if (match == MarkerMatch::yes) {
    begin_call();
    end_tagged_arguments();
    leave_attempt();
  }
  return match;
}

bool CallScanner::in_tagged_key() {
  const TextCursor::Found end = cursor_.seek(format_->after_key);
  if (!end.marker) return false;
  const std::string_view key = trim_end(trim_start(cursor_.between(state_begin_, end.text_end)));
  send_arguments((attempt_.num_values++ == 0 ? "{\"" : ", \"") + json_escaped(key) + "\": ");
  attempt_.types = types_of(key, cursor_.since(end.text_end));
  return enter(format_->before_value.empty() ? &CallScanner::in_tagged_value
                                             : &CallScanner::before_tagged_value);
}

// What the model says of a value's type goes before the schema.
ArgumentTypes CallScanner::types_of(std::string_view key, std::string_view after_key) const {
  if (after_key == format_->after_string_key) return {.string = true};
  return after_key == format_->after_json_key ? ArgumentTypes() : tools_.types_of(attempt_.name, key);
}

bool CallScanner::before_tagged_value() {
  return cursor_.skip_space() && cursor_.take(format_->before_value) != MarkerMatch::undecided &&
         enter(&CallScanner::in_tagged_value);
}

// A string is sent as it comes. Any other value has to be whole before its type is known.
bool CallScanner::in_tagged_value() {
  const TextCursor::Found end = cursor_.seek(format_->after_value);
  attempt_.value_end = end.text_end;
  const std::string_view unsent = cursor_.between(state_begin_, end.text_end);
  if (attempt_.in_open_string || attempt_.types.settles_on_string(unsent)) {
    send_arguments((std::exchange(attempt_.in_open_string, true) ? "" : "\"") + json_escaped(unsent));
    state_begin_ = end.text_end;
  }
  if (end.marker) state_ = &CallScanner::after_tagged_value;
  return end.marker;
}

// A closing tag that no other tag follows is part of the value.
bool CallScanner::after_tagged_value() {
  if (!cursor_.skip_space()) return false;
  const MarkerMatch tag = take_tag();
  if (tag == MarkerMatch::no) state_ = &CallScanner::in_tagged_value;
  return tag != MarkerMatch::undecided;
}

void CallScanner::end_tagged_value() {
  if (attempt_.num_values == 0) return;
  send_arguments(std::exchange(attempt_.in_open_string, false)
                     ? "\""
                     : attempt_.types.to_json(cursor_.between(state_begin_, attempt_.value_end)));
}

void CallScanner::end_tagged_arguments() {
  end_tagged_value();
  send_arguments(attempt_.num_values == 0 ? "{}" : "}");
}

// Shared by the states

bool CallScanner::enter(State state) {
  state_ = state;
  state_begin_ = cursor_.position();
  json_ = {};
  return true;
}

// What did not become a call is still unsent, and so becomes content without being read again.
bool CallScanner::leave_attempt() {
  return enter(attempt_.is_call ? &CallScanner::after_call : &CallScanner::in_content);
}

// False if the attempt has no name yet, or is a call already.
bool CallScanner::begin_call() {
  if (attempt_.name.empty() || attempt_.is_call) return false;
  attempt_.is_call = true;
  ignores_openers_ = false;
  parts_.push_back({.kind = MessagePart::Kind::call, .name = attempt_.name, .id = attempt_.id});
  return true;
}

void CallScanner::send_arguments(std::string text) {
  append_part(parts_, {.kind = MessagePart::Kind::call, .text = std::move(text)});
}

void CallScanner::send_content(size_t end) {
  if (end == unsent_) return;
  append_part(parts_, {.text = std::string(cursor_.between(unsent_, end))});
  content_end_ = unsent_ = end;
}

}  // namespace moraine
