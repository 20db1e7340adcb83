#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <functional>
#include <memory_resource>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "text/tokenizer/limits.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {
namespace {

uint64_t pair_key(uint32_t left, uint32_t right) { return uint64_t{left} << 32 | right; }

}  // namespace

struct Bpe::Tables {
  std::pmr::monotonic_buffer_resource spellings;
  std::vector<std::string_view> pieces;
  boost::unordered_flat_map<std::string_view, Token, std::hash<std::string_view>> tokens;
  boost::unordered_flat_map<uint64_t, Merge> merges;   // by the two tokens
  std::array<std::optional<Token>, 0x200> characters;  // by code point; GPT-2's alphabet is among them
  int32_t next_rank = 0;
};

Bpe::Bpe(size_t num_pieces, size_t num_merges) : tables_(std::make_unique<Tables>()) {
  tables_->pieces.reserve(num_pieces);
  tables_->tokens.reserve(num_pieces);
  tables_->merges.reserve(num_merges);
}

Bpe::~Bpe() = default;
Bpe::Bpe(Bpe&&) noexcept = default;
Bpe& Bpe::operator=(Bpe&&) noexcept = default;

void Bpe::add_piece(std::string_view piece, Token token) {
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

void Bpe::add_merge(std::string_view left, std::string_view right) {
  const auto token_of = [&](std::string_view piece) {
    if (const std::optional<Token> token = find(piece)) return *token;
    throw Error(R"(the merge of "{:.100}" and "{:.100}" needs "{:.200}", which is not in the vocabulary)",
                left, right, piece);
  };
  const Token left_token = token_of(left);
  const Token right_token = token_of(right);
  const Merge merge{tables_->next_rank++, token_of(std::string(left).append(right))};
  tables_->merges.insert_or_assign(pair_key(left_token, right_token), merge);
}

void Bpe::add_merges_of_all_pieces(std::span<const int32_t> ranks) {
  size_t num_steps = 0;
  for (Token token = 0; token < std::ssize(tables_->pieces); ++token) {
    const int32_t rank = ranks.empty() ? token : ranks[token];
    if (rank < 0) continue;
    const std::string_view piece = tables_->pieces[token];
    num_steps += piece.size() * piece.size();
    if (num_steps > kMaxSquaredTokenBytes) throw Error("it has too many long tokens");
    for (size_t cut = 1; cut < piece.size(); ++cut) {
      if (is_continuation(piece[cut])) continue;
      const std::optional<Token> left = find(piece.substr(0, cut));
      const std::optional<Token> right = left ? find(piece.substr(cut)) : std::nullopt;
      if (right) tables_->merges.emplace(pair_key(*left, *right), Merge{rank, token});
    }
  }
}

size_t Bpe::num_pieces() const { return tables_->tokens.size(); }

bool Bpe::has(Token token) const { return token < std::ssize(pieces()) && pieces()[token].data() != nullptr; }

std::optional<Token> Bpe::find(std::string_view piece) const {
  const auto found = tables_->tokens.find(piece);
  return found == tables_->tokens.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Token> Bpe::find_character(std::string_view character) const {
  const char32_t code_point = first_code_point(character).value;
  return code_point < tables_->characters.size() ? tables_->characters[code_point] : find(character);
}

const std::vector<std::string_view>& Bpe::pieces() const { return tables_->pieces; }

Bpe::Merge Bpe::find_merge(Token left, Token right) const {
  const auto found = tables_->merges.find(pair_key(left, right));
  return found == tables_->merges.end() ? Merge() : found->second;
}

}  // namespace moraine::tokenization
