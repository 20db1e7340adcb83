#include "text/output/gemma_object.h"

#include <utility>

#include "text/output/arguments.h"

namespace moraine {

bool GemmaObjectReader::read(TextCursor& cursor, std::string_view quote, std::string& json) {
  for (bool goes_on = true; goes_on;) {
    switch (state_) {
      case State::before_word: goes_on = begin_word(cursor, quote, json); break;
      case State::in_string: goes_on = read_string(cursor, quote, json); break;
      case State::in_json_string: goes_on = read_json_string(cursor, json); break;
      case State::in_bare_word: goes_on = read_bare_word(cursor, json); break;
      case State::after_key: goes_on = read_colon(cursor, json); break;
      case State::between: goes_on = read_between(cursor, json); break;
      case State::ended: return true;
    }
  }
  return false;
}

bool GemmaObjectReader::begin_word(TextCursor& cursor, std::string_view quote, std::string& json) {
  if (!cursor.skip_space()) return false;
  const char first = cursor.peek();
  const MarkerMatch quoted = cursor.take({&quote, 1});
  if (quoted == MarkerMatch::undecided) return false;
  // Any other tag is the call's closer, after a forgotten brace.
  if (quoted == MarkerMatch::no && first == '<') return enter(State::ended);

  if (!std::exchange(is_first_, false)) json += ", ";
  unsent_ = cursor.position();
  if (quoted == MarkerMatch::yes) {
    json += '"';
    return enter(State::in_string);
  }
  if (first == '"') return enter(State::in_json_string);
  if (is_key_ || (first != '{' && first != '[')) return enter(State::in_bare_word);
  cursor.advance();
  json += first;
  closers_ += first == '{' ? '}' : ']';
  is_first_ = true;
  return enter(State::between);
}

bool GemmaObjectReader::read_string(TextCursor& cursor, std::string_view quote, std::string& json) {
  const TextCursor::Found end = cursor.seek({&quote, 1});
  json += json_escaped(cursor.between(std::exchange(unsent_, end.text_end), end.text_end));
  if (!end.marker) return false;
  json += '"';
  return end_word();
}

bool GemmaObjectReader::read_json_string(TextCursor& cursor, std::string& json) {
  while (!cursor.at_end()) {
    const char byte = cursor.peek();
    cursor.advance();
    const JsonExtent::Place place = json_string_.next(byte);
    json += json_string_.repaired(byte);
    if (place == JsonExtent::Place::last) return end_word();
  }
  return false;
}

// A value that is neither JSON nor Python's None, which the template writes for null, is a string.
bool GemmaObjectReader::read_bare_word(TextCursor& cursor, std::string& json) {
  if (!cursor.skip_to_any(is_key_ ? ":}<" : ",}]<")) return false;
  const std::string_view word = trim_end(cursor.since(unsent_));
  if (word.empty()) return enter(State::ended);
  json += ArgumentTypes{.string = is_key_}.to_json(word);
  return end_word();
}

bool GemmaObjectReader::read_colon(TextCursor& cursor, std::string& json) {
  if (!cursor.skip_space()) return false;
  if (cursor.peek() != ':') return enter(State::ended);
  cursor.advance();
  json += ": ";
  is_key_ = false;
  is_first_ = true;
  return enter(State::before_word);
}

bool GemmaObjectReader::read_between(TextCursor& cursor, std::string& json) {
  if (!cursor.skip_space()) return false;
  const char next = cursor.peek();
  if (next != ',' && next != closers_.back()) {
    is_key_ = closers_.back() == '}';
    return enter(next == '}' || next == ']' ? State::ended : State::before_word);
  }
  cursor.advance();
  if (next == ',') return true;
  json += next;
  closers_.pop_back();
  is_first_ = false;
  return enter(closers_.empty() ? State::ended : State::between);
}

bool GemmaObjectReader::enter(State state) {
  state_ = state;
  return true;
}

}  // namespace moraine
