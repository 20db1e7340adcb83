#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <functional>
#include <memory_resource>
#include <queue>
#include <span>

#include "base/error.h"
#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/limits.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {
namespace {

constexpr int32_t kNone = -1;

struct Merge {
  int32_t rank = kNone;
  Token result = kNone;
};

// Ordered by `high`, then by `low`.
uint64_t pack(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

}  // namespace

struct Bpe::Tables {
  std::pmr::monotonic_buffer_resource spellings;
  std::vector<std::string_view> pieces;
  boost::unordered_flat_map<std::string_view, Token, std::hash<std::string_view>> tokens;
  boost::unordered_flat_map<uint64_t, Merge> merges;  // by the two tokens
  int32_t next_rank = 0;
};

// Merges one word after another, reusing its memory.
class Bpe::Merger {
 public:
  explicit Merger(const Tables& tables) : tables_(tables) {}

  void merge(std::span<const Token> characters, std::vector<Token>& tokens) {
    const auto count = static_cast<int32_t>(characters.size());
    if (count == 0) return;
    symbols_.clear();
    for (int32_t i = 0; i < count; ++i) symbols_.push_back({characters[i], i - 1, i + 1});
    symbols_.back().next = kNone;
    for (int32_t i = 0; i < count; ++i) propose(i);

    while (!queue_.empty()) {
      const uint64_t best = queue_.top();
      queue_.pop();
      const auto position = static_cast<int32_t>(best);
      // An entry is stale if either of its symbols has merged since.
      if (best == pack(symbols_[position].with_next.rank, position)) absorb_next(position);
    }
    for (int32_t i = 0; i != kNone; i = symbols_[i].next) tokens.push_back(symbols_[i].token);
  }

 private:
  struct Symbol {
    Token token;
    int32_t previous;
    int32_t next;
    Merge with_next;
  };

  void propose(int32_t position) {
    Symbol& symbol = symbols_[position];
    symbol.with_next = {};
    if (symbol.next == kNone) return;
    const auto found = tables_.merges.find(pack(symbol.token, symbols_[symbol.next].token));
    if (found == tables_.merges.end()) return;
    symbol.with_next = found->second;
    queue_.push(pack(symbol.with_next.rank, position));
  }

  void absorb_next(int32_t position) {
    Symbol& symbol = symbols_[position];
    Symbol& absorbed = symbols_[symbol.next];
    absorbed.with_next = {};
    symbol.token = symbol.with_next.result;
    symbol.next = absorbed.next;
    if (symbol.next != kNone) symbols_[symbol.next].previous = position;
    if (symbol.previous != kNone) propose(symbol.previous);
    propose(position);
  }

  const Tables& tables_;
  std::vector<Symbol> symbols_;                                                 // a linked list
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> queue_;  // rank, then position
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
  tables_->merges.insert_or_assign(pack(left_token, right_token), merge);
}

size_t Bpe::num_pieces() const { return tables_->tokens.size(); }

std::optional<Token> Bpe::find(std::string_view piece) const {
  const auto found = tables_->tokens.find(piece);
  return found == tables_->tokens.end() ? std::nullopt : std::optional(found->second);
}

const std::vector<std::string_view>& Bpe::pieces() const { return tables_->pieces; }

void Bpe::encode(const Words& words, std::vector<Token>& tokens) const {
  Merger merger(*tables_);
  std::vector<Token> characters;
  for (size_t i = 0; i < words.size(); ++i) {
    if (const auto whole = options.ignore_merges ? find(words[i]) : std::nullopt) {
      tokens.push_back(*whole);
      continue;
    }
    characters.clear();
    spell(words[i], characters);
    merger.merge(characters, tokens);
  }
}

void Bpe::spell(std::string_view word, std::vector<Token>& characters) const {
  // As in the tokenizers library, an unknown token waits for the next known character, even past bytes.
  bool owes_unknown = false;
  const auto settle_unknown = [&] {
    if (!std::exchange(owes_unknown, false)) return;
    const std::optional<Token> unknown = find(*options.unk_token);
    if (!unknown) {
      throw Error("the tokenizer's unk_token {:.100} is not in its vocabulary", *options.unk_token);
    }
    characters.push_back(*unknown);
  };
  while (!word.empty()) {
    const std::string_view character = word.substr(0, first_character(word).num_bytes);
    word.remove_prefix(character.size());
    if (const std::optional<Token> token = find(character)) {
      settle_unknown();
      characters.push_back(*token);
    } else if (!spell_bytes(character, characters) && options.unk_token) {
      if (!options.fuse_unk) settle_unknown();
      owes_unknown = true;
    }
  }
  settle_unknown();
}

bool Bpe::spell_bytes(std::string_view character, std::vector<Token>& characters) const {
  if (!options.byte_fallback) return false;
  const size_t old_size = characters.size();
  for (const char byte : character) {
    const std::optional<Token> token = find(to_byte_piece(byte));
    if (!token) {
      characters.resize(old_size);
      return false;
    }
    characters.push_back(*token);
  }
  return true;
}

}  // namespace moraine::tokenization
