#include "text/tokenizer/bpe.h"

#include <cstdint>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "text/tokenizer/limits.h"

namespace moraine::tokenization {
namespace {

uint64_t pair_key(uint32_t left, uint32_t right) { return uint64_t{left} << 32 | right; }

}  // namespace

Bpe::Bpe(Vocabulary vocabulary, size_t num_merges) : Vocabulary(std::move(vocabulary)) {
  merges_.reserve(num_merges);
}

void Bpe::add_merge(std::string_view left, std::string_view right) {
  const auto token_of = [&](std::string_view piece) {
    if (const std::optional<Token> token = find(piece)) return *token;
    throw Error(R"(the merge of "{:.100}" and "{:.100}" needs "{:.200}", which is not in the vocabulary)",
                left, right, piece);
  };
  const Token left_token = token_of(left);
  const Token right_token = token_of(right);
  const Merge merge{next_rank_++, token_of(std::string(left).append(right))};
  merges_.insert_or_assign(pair_key(left_token, right_token), merge);
}

void Bpe::add_merges_of_all_pieces(std::span<const int32_t> ranks) {
  size_t num_steps = 0;
  for (Token token = 0; token < std::ssize(pieces()); ++token) {
    const int32_t rank = ranks.empty() ? token : ranks[token];
    if (rank < 0) continue;
    const std::string_view piece = pieces()[token];
    num_steps += piece.size() * piece.size();
    if (num_steps > kMaxSquaredTokenBytes) throw Error("it has too many long tokens");
    for (size_t cut = 1; cut < piece.size(); ++cut) {
      if (is_continuation(piece[cut])) continue;
      const std::optional<Token> left = find(piece.substr(0, cut));
      const std::optional<Token> right = left ? find(piece.substr(cut)) : std::nullopt;
      if (right) merges_.emplace(pair_key(*left, *right), Merge{rank, token});
    }
  }
}

Bpe::Merge Bpe::find_merge(Token left, Token right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? Merge() : found->second;
}

}  // namespace moraine::tokenization
