#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "text/tokenizer/vocabulary.h"

namespace moraine::tokenization {

// The vocabulary and the merges of a byte-pair encoding.
class Bpe : public Vocabulary {
 public:
  struct Options {
    // A character that has no token becomes its bytes' tokens, or else the unknown token, or else nothing.
    bool byte_fallback = false;
    std::optional<std::string> unk_token;
    bool fuse_unk = false;       // one unknown token stands for a run of such characters
    bool ignore_merges = false;  // for a word that is a token as a whole
  };

  Bpe(Vocabulary vocabulary, size_t num_merges);

  // Best first.
  void add_merge(std::string_view left, std::string_view right);

  // Or, as in tiktoken: any two pieces that spell a third merge, and the lowest id goes first. With
  // `ranks`, which are by id, the lowest of those does, and a piece with a negative one is never made.
  void add_merges_of_all_pieces(std::span<const int32_t> ranks = {});

  // The token that two neighbours become. The lowest rank goes first.
  struct Merge {
    int32_t rank = -1;  // if they do not merge
    Token result = -1;
  };

  Merge find_merge(Token left, Token right) const;

  Options options;

 private:
  boost::unordered_flat_map<uint64_t, Merge> merges_;  // by the two tokens
  int32_t next_rank_ = 0;
};

}  // namespace moraine::tokenization
