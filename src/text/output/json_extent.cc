#include "text/output/json_extent.h"

#include <utility>

#include "text/output/arguments.h"

namespace moraine {

JsonExtent::Place JsonExtent::next(char byte) {
  if (in_string_) {
    if (std::exchange(escaped_, false)) return Place::inside;
    escaped_ = byte == '\\';
    in_string_ = byte != '"';
    return in_string_ || depth_ > 0 ? Place::inside : Place::last;
  }
  switch (byte) {
    case '"': in_string_ = true; return Place::inside;
    case '{':
    case '[': ++depth_; return Place::inside;
    case '}':
    case ']':
      if (depth_ == 0) return Place::outside;
      return --depth_ == 0 ? Place::last : Place::inside;
    case ',': return depth_ == 0 ? Place::outside : Place::inside;
    case '<':  // a closer, after a forgotten brace
    case '`': return Place::outside;
    default: return Place::inside;
  }
}

std::string JsonExtent::repaired(char byte) const {
  const bool needs_escape = in_string_ && static_cast<unsigned char>(byte) < ' ';
  return needs_escape ? json_escaped({&byte, 1}) : std::string(1, byte);
}

}  // namespace moraine
