#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/token.h"

namespace moraine {

// A set of tokens, one bit for each of a vocabulary.
struct TokenMask {
  static constexpr int kWordBits = 64;

  static TokenMask none_of(int vocab_size) {
    return {std::vector<uint64_t>((vocab_size + kWordBits - 1) / kWordBits)};
  }

  bool has(Token token) const { return (words[token / kWordBits] & bit_of(token)) != 0; }
  bool is_empty() const {
    return std::ranges::all_of(words, [](uint64_t word) { return word == 0; });
  }

  void add(Token token) { words[token / kWordBits] |= bit_of(token); }
  void remove(Token token) { words[token / kWordBits] &= ~bit_of(token); }
  void add(const TokenMask& others) {
    for (size_t i = 0; i < words.size(); ++i) words[i] |= others.words[i];
  }

  static uint64_t bit_of(Token token) { return uint64_t{1} << (token % kWordBits); }

  std::vector<uint64_t> words;
};

}  // namespace moraine
