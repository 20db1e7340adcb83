#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <functional>
#include <queue>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/tokenizer/bpe.h"

namespace moraine::tokenization {

// Byte-pair encoding: a word starts as its characters, and neighbours merge in the order of a list. This
// encodes one word after another, reusing its memory. Time is linear in a word's length, and memory does not
// grow with it.
class WordEncoder {
 public:
  // It may stop within a word once there are more than `max_tokens`.
  WordEncoder(const Bpe& model, std::vector<Token>& tokens, size_t max_tokens)
      : model_(model), tokens_(tokens), max_tokens_(max_tokens) {}

  // Appends the word's tokens.
  void encode(std::string_view word);

 private:
  // A token, at the place of its first character. `next` is past the last character at the end.
  struct Symbol {
    Token token;
    int32_t previous;
    int32_t next;
    Bpe::Merge with_next;
  };

  struct Place {
    size_t begin;
    size_t end;
  };

  void encode_anew(std::string_view word);
  bool encode_in_windows(std::string_view word, size_t window_size);
  void merge_window();
  void propose(int32_t position);
  void absorb_next(int32_t position);

  const Bpe& model_;
  std::vector<Token>& tokens_;
  size_t max_tokens_;
  boost::unordered_flat_map<std::string, Place, std::hash<std::string>> known_words_;  // in `tokens_`
  std::vector<Token> window_;                                                          // characters
  std::vector<Token> merged_;    // those that `symbols_` was made of
  std::vector<Symbol> symbols_;  // a linked list
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> queue_;  // by rank, then position
};

}  // namespace moraine::tokenization
