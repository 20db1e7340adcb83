#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace moraine::tokenization {

// The pieces that a tokenizer's model makes words of.
class Vocabulary {
 public:
  // Several times the largest vocabulary in use. Tables are as long as the highest id.
  static constexpr Token kMaxId = (1 << 22) - 1;

  explicit Vocabulary(size_t num_pieces);
  ~Vocabulary();
  Vocabulary(Vocabulary&&) noexcept;
  Vocabulary& operator=(Vocabulary&&) noexcept;

  // A piece that is added twice is found as its later token.
  void add_piece(std::string_view piece, Token token);

  size_t num_pieces() const;
  bool has(Token token) const;
  std::optional<Token> find(std::string_view piece) const;
  std::optional<Token> find_character(std::string_view character) const;  // the same, but quicker

  // Appends the tokens of the pieces "<0x41>", or none unless every byte has one.
  bool spell_bytes(std::string_view bytes, std::vector<Token>& tokens) const;

  // Throws if the vocabulary lacks it.
  Token unknown_token(std::string_view piece) const;

  // By id. The views last as long as this does; one that is null marks an id that is not in use.
  const std::vector<std::string_view>& pieces() const;

 private:
  struct Tables;

  std::unique_ptr<Tables> tables_;
};

}  // namespace moraine::tokenization
