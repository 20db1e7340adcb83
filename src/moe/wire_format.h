#pragma once

#include <algorithm>
#include <vector>

#include "moe/dispatcher.h"

namespace moraine {

// A message is whole tokens and nothing else, each its routes and then its row. Results come back in the same
// order, so no index travels.
struct WireFormat {
  int top_k;
  int row_bytes;

  int64_t routes_bytes() const { return top_k * static_cast<int64_t>(sizeof(Choice)); }
  int64_t token_bytes() const { return routes_bytes() + row_bytes; }
  int count(Bytes message) const { return static_cast<int>(std::ssize(message) / token_bytes()); }

  // Returns the end of what it wrote.
  std::byte* write(const RoutedToken& token, std::byte* to) const {
    to = std::copy_n(reinterpret_cast<const std::byte*>(token.routes), routes_bytes(), to);
    return std::copy_n(token.row, row_bytes, to);
  }

  RoutedToken read(Bytes message, int index) const {
    const std::byte* token = message.data() + index * token_bytes();
    return {reinterpret_cast<const Choice*>(token), token + routes_bytes()};
  }
};

inline WireFormat widest_format(const DispatchShape& shape) { return {shape.top_k, shape.max_row_bytes()}; }

}  // namespace moraine
