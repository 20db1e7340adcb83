#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <string_view>

#include "base/token.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {

// Finds the pieces that a text starts with: a trie over characters.
class PieceTree {
 public:
  explicit PieceTree(size_t num_pieces) { edges_.reserve(2 * num_pieces); }

  // An empty piece is never found.
  void add(std::string_view piece, Token token);

  size_t longest_bytes() const { return longest_bytes_; }

  // Calls found(token, num_bytes) for each, shortest first.
  void find_prefixes(std::string_view text, const auto& found) const {
    uint32_t node = 0;
    for (size_t end = 0; end < text.size();) {
      const auto [code_point, num_bytes] = first_code_point(text.substr(end));
      const auto edge = edges_.find(key_of(node, code_point));
      if (edge == edges_.end()) return;
      node = edge->second.node;
      end += num_bytes;
      if (edge->second.token >= 0) found(edge->second.token, end);
    }
  }

 private:
  struct Child {
    uint32_t node;
    Token token = -1;  // if no piece ends here
  };

  static uint64_t key_of(uint32_t parent, char32_t code_point) { return uint64_t{parent} << 32 | code_point; }

  boost::unordered_flat_map<uint64_t, Child> edges_;
  size_t longest_bytes_ = 1;
};

}  // namespace moraine::tokenization
