#include "text/tokenizer/vocabulary.h"

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <functional>
#include <memory_resource>
#include <utility>

#include "base/error.h"
#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/limits.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {

struct Vocabulary::Tables {
  std::pmr::monotonic_buffer_resource spellings;
  std::vector<std::string_view> pieces;
  boost::unordered_flat_map<std::string_view, Token, std::hash<std::string_view>> tokens;
  std::array<std::optional<Token>, 0x200> characters;  // by code point; GPT-2's alphabet is among them
};

Vocabulary::Vocabulary(size_t num_pieces) : tables_(std::make_unique<Tables>()) {
  tables_->pieces.reserve(num_pieces);
  tables_->tokens.reserve(num_pieces);
}

Vocabulary::~Vocabulary() = default;
Vocabulary::Vocabulary(Vocabulary&&) noexcept = default;
Vocabulary& Vocabulary::operator=(Vocabulary&&) noexcept = default;

void Vocabulary::add_piece(std::string_view piece, Token token) {
  check_token_size(piece);
  auto* copy = static_cast<char*>(tables_->spellings.allocate(piece.size(), 1));
  std::ranges::copy(piece, copy);
  if (std::cmp_greater_equal(token, tables_->pieces.size())) tables_->pieces.resize(token + 1);
  tables_->pieces[token] = {copy, piece.size()};
  tables_->tokens.insert_or_assign(tables_->pieces[token], token);
  if (piece.empty()) return;
  const auto [code_point, num_bytes] = first_code_point(piece);
  if (num_bytes == piece.size() && code_point < tables_->characters.size()) {
    tables_->characters[code_point] = token;
  }
}

size_t Vocabulary::num_pieces() const { return tables_->tokens.size(); }

bool Vocabulary::has(Token token) const {
  return token < std::ssize(pieces()) && pieces()[token].data() != nullptr;
}

std::optional<Token> Vocabulary::find(std::string_view piece) const {
  const auto found = tables_->tokens.find(piece);
  return found == tables_->tokens.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Token> Vocabulary::find_character(std::string_view character) const {
  const char32_t code_point = first_code_point(character).value;
  return code_point < tables_->characters.size() ? tables_->characters[code_point] : find(character);
}

bool Vocabulary::spell_bytes(std::string_view bytes, std::vector<Token>& tokens) const {
  const size_t old_size = tokens.size();
  for (const char byte : bytes) {
    const std::optional<Token> token = find(to_byte_piece(byte));
    if (!token) {
      tokens.resize(old_size);
      return false;
    }
    tokens.push_back(*token);
  }
  return true;
}

Token Vocabulary::unknown_token(std::string_view piece) const {
  if (const std::optional<Token> token = find(piece)) return *token;
  throw Error("the tokenizer's unk_token {:.100} is not in its vocabulary", piece);
}

const std::vector<std::string_view>& Vocabulary::pieces() const { return tables_->pieces; }

}  // namespace moraine::tokenization
