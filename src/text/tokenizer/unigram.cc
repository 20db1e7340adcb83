#include "text/tokenizer/unigram.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace moraine::tokenization {

Unigram::Unigram(Vocabulary vocabulary, std::vector<double> scores, Options options)
    : Vocabulary(std::move(vocabulary)), scores_(std::move(scores)), options_(options), tree_(num_pieces()) {
  constexpr double kUnknownPenalty = 10;
  if (options.unk_id && !has(*options.unk_id)) {
    throw Error("the unk_id {} is not in the vocabulary", *options.unk_id);
  }
  unknown_score_ = (scores_.empty() ? 0 : std::ranges::min(scores_)) - kUnknownPenalty;
  for (Token token = 0; token < std::ssize(pieces()); ++token) tree_.add(pieces()[token], token);
}

// Every way through a word passes the places that no piece reaches across, so the stretches between them are
// settled one at a time. The score runs on through them, as its rounding decides between equal sums.
void UnigramEncoder::encode(std::string_view word) {
  for (double score = 0; !word.empty() && tokens_.size() <= max_tokens_;) {
    paths_.assign(1, {.score = score});
    const size_t end = search(word);
    score = paths_[end].score;
    take_best(word.substr(0, end));
    word.remove_prefix(end);
  }
  settle_unknown();
}

// Gives the end of the first stretch, or of as much of it as must be more than the most tokens.
size_t UnigramEncoder::search(std::string_view rest) {
  size_t at = 0;
  do {
    const size_t character_bytes = first_code_point(rest.substr(at)).num_bytes;
    bool is_known = false;
    model_.tree_.find_prefixes(rest.substr(at), [&](Token token, size_t num_bytes) {
      extend(at, token, num_bytes, model_.scores_[token]);
      is_known |= num_bytes == character_bytes;
    });
    if (!is_known) extend(at, model_.options_.unk_id.value_or(-1), character_bytes, model_.unknown_score_);
    at += character_bytes;
  } while (at + 1 < paths_.size() && at / model_.tree_.longest_bytes() <= max_tokens_);
  return at;
}

void UnigramEncoder::extend(size_t from, Token token, size_t num_bytes, double score) {
  if (paths_.size() <= from + num_bytes) paths_.resize(from + num_bytes + 1);
  const Path longer{paths_[from].score + score, token, static_cast<uint32_t>(num_bytes)};
  Path& best = paths_[from + num_bytes];
  if (best.num_bytes == 0 || longer.score > best.score) best = longer;
}

void UnigramEncoder::take_best(std::string_view stretch) {
  best_.clear();
  for (size_t end = stretch.size(); end > 0; end -= paths_[end].num_bytes) best_.push_back(paths_[end]);
  for (; !best_.empty(); best_.pop_back()) {
    const Path& piece = best_.back();
    if (piece.token == model_.options_.unk_id.value_or(-1)) {
      unknown_ = {stretch.data() - unknown_.size(), unknown_.size() + piece.num_bytes};
    } else {
      settle_unknown();
      tokens_.push_back(piece.token);
    }
    stretch.remove_prefix(piece.num_bytes);
  }
}

void UnigramEncoder::settle_unknown() {
  const std::string_view run = std::exchange(unknown_, {});
  if (run.empty()) return;
  const auto& [unk_id, byte_fallback] = model_.options_;
  if (!unk_id) throw Error(R"(the tokenizer has no piece for "{:.20}", and no unk_id)", run);
  const std::optional<Token> whole = model_.find(run);
  if (!whole && byte_fallback && model_.spell_bytes(run, tokens_)) return;
  tokens_.push_back(whole.value_or(*unk_id));
}

}  // namespace moraine::tokenization
