#pragma once

#include <string>
#include <utility>
#include <vector>

namespace moraine {

// A stretch of an assistant's message.
struct MessagePart {
  enum class Kind { reasoning, content, call };

  Kind kind = Kind::content;
  std::string text;  // of a call: its arguments, as JSON

  int call_index = 0;
  std::string name;  // only in the first stretch of a call, as is the id
  std::string id;

  bool begins_call() const { return !name.empty(); }
  bool operator==(const MessagePart&) const = default;
};

// In the order written.
using MessageParts = std::vector<MessagePart>;

// Joins `part` to the last one if it continues it, so that the list does not show how the text was cut.
inline void append_part(MessageParts& parts, MessagePart part) {
  if (!part.begins_call() && !parts.empty() && parts.back().kind == part.kind) {
    parts.back().text += part.text;
  } else if (part.begins_call() || !part.text.empty()) {
    parts.push_back(std::move(part));
  }
}

}  // namespace moraine
