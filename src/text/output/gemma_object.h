#pragma once

#include <string>
#include <string_view>

#include "text/output/json_extent.h"
#include "text/output/text_cursor.h"

namespace moraine {

// Turns a growing object in Gemma's notation into JSON. Keys are bare, and a string stands between two
// quote tokens, with no escapes: {city:<|"|>Oslo<|"|>,days:[1,2]}. JSON's own strings are read too.
class GemmaObjectReader {
 public:
  // Appends to `json`. The first call has the cursor at the opening brace. True once the object is whole, or
  // has gone wrong and stays open.
  bool read(TextCursor& cursor, std::string_view quote, std::string& json);

 private:
  enum class State { before_word, in_string, in_json_string, in_bare_word, after_key, between, ended };

  // Each returns false when it needs more text.
  bool begin_word(TextCursor& cursor, std::string_view quote, std::string& json);
  bool read_string(TextCursor& cursor, std::string_view quote, std::string& json);
  bool read_json_string(TextCursor& cursor, std::string& json);
  bool read_bare_word(TextCursor& cursor, std::string& json);
  bool read_colon(TextCursor& cursor, std::string& json);
  bool read_between(TextCursor& cursor, std::string& json);

  bool enter(State state);
  bool end_word() { return enter(is_key_ ? State::after_key : State::between); }

  State state_ = State::before_word;
  std::string closers_;  // of the objects and lists that are open
  bool is_key_ = false;
  bool is_first_ = true;  // in its object or list, or the value of a key: no comma goes before it
  size_t unsent_ = 0;
  JsonExtent json_string_;
};

}  // namespace moraine
