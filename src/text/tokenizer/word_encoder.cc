#include "text/tokenizer/word_encoder.h"

#include <optional>
#include <utility>

#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {
namespace {

uint64_t queue_entry(uint32_t rank, uint32_t position) { return uint64_t{rank} << 32 | position; }

// Gives the token of each character of a word.
class Speller {
 public:
  Speller(const Bpe& model, std::string_view word) : model_(model), rest_(word) {}

  bool is_done() const { return rest_.empty(); }

  // Until there are at least `count`, or the word ends.
  void spell(size_t count, std::vector<Token>& characters) {
    while (!rest_.empty() && characters.size() < count) {
      const std::string_view character = rest_.substr(0, first_code_point(rest_).num_bytes);
      rest_.remove_prefix(character.size());
      if (const std::optional<Token> token = model_.find_character(character)) {
        if (owes_unknown_) settle_unknown(characters);
        characters.push_back(*token);
      } else if (!spell_bytes(character, characters) && model_.options.unk_token) {
        if (owes_unknown_ && !model_.options.fuse_unk) settle_unknown(characters);
        owes_unknown_ = true;
      }
    }
    if (owes_unknown_ && rest_.empty()) settle_unknown(characters);
  }

 private:
  void settle_unknown(std::vector<Token>& characters) {
    characters.push_back(model_.unknown_token(*model_.options.unk_token));
    owes_unknown_ = false;
  }

  bool spell_bytes(std::string_view character, std::vector<Token>& characters) const {
    return model_.options.byte_fallback && model_.spell_bytes(character, characters);
  }

  const Bpe& model_;
  std::string_view rest_;
  // As in the tokenizers library, an unknown token waits for the next known character, even past bytes.
  bool owes_unknown_ = false;
};

}  // namespace

void WordEncoder::encode(std::string_view word) {
  constexpr size_t kMaxKnownWordBytes = 15;  // what a string holds without allocating
  constexpr size_t kMaxKnownWords = 1 << 13;
  if (word.size() > kMaxKnownWordBytes) return encode_anew(word);
  std::string key(word);
  if (const auto known = known_words_.find(key); known != known_words_.end()) {
    for (size_t i = known->second.begin; i < known->second.end; ++i) tokens_.push_back(tokens_[i]);
    return;
  }
  const size_t begin = tokens_.size();
  encode_anew(word);
  if (known_words_.size() < kMaxKnownWords) {
    known_words_.emplace(std::move(key), Place{begin, tokens_.size()});
  }
}

void WordEncoder::encode_anew(std::string_view word) {
  if (const auto whole = model_.options.ignore_merges ? model_.find(word) : std::nullopt) {
    tokens_.push_back(*whole);
    return;
  }
  constexpr size_t kFirstWindowSize = 4096;  // many times the longest token in use
  const size_t old_size = tokens_.size();
  for (size_t size = kFirstWindowSize; !encode_in_windows(word, size); size *= 4) {
    tokens_.resize(old_size);
  }
}

// Tokens are a word's encoding just if each two neighbours are the encoding of their own characters: the
// first merge across any boundary would also happen in the pair alone. So windows that share one token add up
// to exactly the word's tokens. False if a window does not find that token again, as its end was too near.
bool WordEncoder::encode_in_windows(std::string_view word, size_t window_size) {
  Speller speller(model_, word);
  window_.clear();
  for (int32_t shared_size = 0; tokens_.size() <= max_tokens_;) {
    speller.spell(window_size, window_);
    if (window_.empty()) break;
    merge_window();
    if (shared_size > 0 && symbols_[0].next != shared_size) return false;
    const auto end = static_cast<int32_t>(speller.is_done() ? window_.size() : window_size / 8 * 7);
    int32_t at = 0;
    for (; at < end && symbols_[at].next <= end; at = symbols_[at].next) {
      tokens_.push_back(symbols_[at].token);
    }
    if (speller.is_done()) break;
    if (at == 0) return false;
    shared_size = symbols_[at].next - at;
    window_.erase(window_.begin(), window_.begin() + at);
  }
  return true;
}

void WordEncoder::merge_window() {
  if (window_ == merged_) return;  // as in a long run of one character
  merged_ = window_;
  const auto count = static_cast<int32_t>(window_.size());
  symbols_.clear();
  for (int32_t i = 0; i < count; ++i) symbols_.push_back({window_[i], i - 1, i + 1});
  for (int32_t i = 0; i < count; ++i) propose(i);
  while (!queue_.empty()) {
    const uint64_t best = queue_.top();
    queue_.pop();
    const auto position = static_cast<int32_t>(best);
    // An entry is stale if either of its symbols has merged since.
    if (best == queue_entry(symbols_[position].with_next.rank, position)) absorb_next(position);
  }
}

void WordEncoder::propose(int32_t position) {
  Symbol& symbol = symbols_[position];
  const bool is_last = symbol.next == std::ssize(symbols_);
  symbol.with_next = is_last ? Bpe::Merge() : model_.find_merge(symbol.token, symbols_[symbol.next].token);
  if (symbol.with_next.rank >= 0) queue_.push(queue_entry(symbol.with_next.rank, position));
}

void WordEncoder::absorb_next(int32_t position) {
  Symbol& symbol = symbols_[position];
  Symbol& absorbed = symbols_[symbol.next];
  absorbed.with_next = {};
  symbol.token = symbol.with_next.result;
  symbol.next = absorbed.next;
  if (symbol.next < std::ssize(symbols_)) symbols_[symbol.next].previous = position;
  if (symbol.previous >= 0) propose(symbol.previous);
  propose(position);
}

}  // namespace moraine::tokenization
