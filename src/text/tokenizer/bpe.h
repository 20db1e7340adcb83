#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace moraine::tokenization {

// The vocabulary and the merges of a byte-pair encoding.
class Bpe {
 public:
  struct Options {
    // A character that has no token becomes its bytes' tokens, or else the unknown token, or else nothing.
    bool byte_fallback = false;
    std::optional<std::string> unk_token;
    bool fuse_unk = false;       // one unknown token stands for a run of such characters
    bool ignore_merges = false;  // for a word that is a token as a whole
  };

  // Several times the largest vocabulary in use. Tables are as long as the highest id.
  static constexpr Token kMaxId = (1 << 22) - 1;

  Bpe(size_t num_pieces, size_t num_merges);
  ~Bpe();
  Bpe(Bpe&&) noexcept;
  Bpe& operator=(Bpe&&) noexcept;

  // All pieces come first, then the merges, best first.
  void add_piece(std::string_view piece, Token token);
  void add_merge(std::string_view left, std::string_view right);

  // Or, as in tiktoken: any two pieces that spell a third merge, and the lowest id goes first. With
  // `ranks`, which are by id, the lowest of those does, and a piece with a negative one is never made.
  void add_merges_of_all_pieces(std::span<const int32_t> ranks = {});

  size_t num_pieces() const;
  bool has(Token token) const;
  std::optional<Token> find(std::string_view piece) const;
  std::optional<Token> find_character(std::string_view character) const;  // the same, but quicker

  // By id. The views last as long as this does; one that is null marks an id that is not in use.
  const std::vector<std::string_view>& pieces() const;

  // The token that two neighbours become. The lowest rank goes first.
  struct Merge {
    int32_t rank = -1;  // if they do not merge
    Token result = -1;
  };

  Merge find_merge(Token left, Token right) const;

  Options options;

 private:
  struct Tables;

  std::unique_ptr<Tables> tables_;
};

}  // namespace moraine::tokenization
