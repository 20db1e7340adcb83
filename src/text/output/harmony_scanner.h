#pragma once

#include <optional>
#include <set>
#include <string_view>

#include "text/output/arguments.h"
#include "text/output/json_extent.h"
#include "text/output/part.h"
#include "text/output/text_cursor.h"

namespace moraine {

// Splits a growing turn in the Harmony format into reasoning, content and calls, by the headers of its
// messages. Text that has no header is content.
class HarmonyScanner {
 public:
  struct Rules {
    bool reads_reasoning = true;  // otherwise that is content, as are calls without the next
    bool reads_calls = true;
    DeclaredTools tools;
    bool is_answer_prescribed = false;              // by a grammar, so no marker in it counts
    std::optional<MessagePart::Kind> open_message;  // if the prompt ends inside one
  };

  explicit HarmonyScanner(Rules rules);

  MessageParts push(std::string_view text);
  MessageParts finish(bool cut_short);

 private:
  // The states. Each returns false when it needs more text.
  using State = bool (HarmonyScanner::*)();
  bool at_start();
  bool in_header();
  bool in_body();
  bool after_end();

  void begin_message(std::string_view header);
  void end_message();
  void send_until(size_t end);

  Rules rules_;
  TextCursor cursor_;
  State state_;
  size_t unsent_ = 0;

  MessagePart::Kind kind_;  // of this message
  bool has_text_ = false;
  JsonExtent arguments_;

  std::set<MessagePart::Kind> kinds_with_text_;
  MessageParts parts_;
};

}  // namespace moraine
