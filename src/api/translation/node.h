#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/fields.h"

namespace moraine {
// A graph has a Node too. Without this the linker would take the one's std::vector for the other's.
inline namespace translation {

// An object of a request that holds further objects, and lists of them.
class Node : public Fields {
 public:
  static constexpr size_t kMaxListSize = 1 << 16;

  using Fields::Fields;

  std::optional<Node> child(std::string_view key) const;
  std::vector<Node> children(std::string_view key) const;  // a list of objects; empty if it is absent

  Node required_child(std::string_view key) const;
  std::string required_string(std::string_view key) const;

  // The field if it is a string, for the many that are either that or a list.
  const std::string* plain_text(std::string_view key) const;
};

}  // namespace translation
}  // namespace moraine
