#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace moraine::tokenization {

// Looks for any number of strings at once in a text that arrives byte by byte, in constant amortised time
// for each byte (Aho and Corasick, 1975).
class StringMatcher {
 public:
  // The longest end of the text so far that one of the strings starts with.
  using State = int32_t;
  static constexpr State kStart = 0;

  // An empty string never matches.
  explicit StringMatcher(std::span<const std::string> strings);

  State next(State state, char byte) const;

  // No match, now or later, starts before this many bytes from the end of the text.
  size_t open_bytes(State state) const { return nodes_[state].depth; }

  // The index of the longest string that the text ends with.
  std::optional<size_t> match(State state) const {
    return nodes_[state].match < 0 ? std::nullopt : std::optional<size_t>(nodes_[state].match);
  }

 private:
  // Of a trie whose root is kStart, which so also stands for "no child" and "no sibling".
  struct Node {
    State first_child = kStart;
    State sibling = kStart;
    State fallback = kStart;  // the longest proper suffix that is in the trie
    int32_t depth = 0;
    int32_t match = -1;
    char byte = 0;
  };

  State child(State parent, char byte) const;
  void link_fallbacks();

  std::vector<Node> nodes_;
};

}  // namespace moraine::tokenization
