#include <algorithm>

#include "engine/drafting/drafter.h"

namespace moraine {
namespace {

// On a CPU one more row costs about a fifth of a step, so a draft must be likelier than that to pay.
constexpr float kLeastChance = 0.3F;

// The weight of the latest guess in a sequence's hit rate.
constexpr float kLatestWeight = 0.2F;

// Where the tokens go on after the longest earlier match of their end. Of equals, the latest.
std::optional<int> continuation(std::span<const Token> tokens, int min_length, int max_length) {
  const auto size = static_cast<int>(tokens.size());
  std::optional<int> best;
  for (int end = size - 1, needed = min_length; end >= needed && needed <= max_length; --end) {
    int length = 0;
    while (length < std::min(end, max_length) && tokens[end - 1 - length] == tokens[size - 1 - length]) {
      ++length;
    }
    if (length < needed) continue;
    best = end;
    needed = length + 1;
  }
  return best;
}

// A guess can be scored whether or not it ran. So a sequence whose drafts fail stops paying for them, and
// starts again as soon as they would have held.
void score_guess(Sequence::Guesses& guesses, std::span<const Token> tokens) {
  for (size_t i = 0; i < guesses.tokens.size() && guesses.position + i < tokens.size(); ++i) {
    const bool is_hit = guesses.tokens[i] == tokens[guesses.position + i];
    guesses.hit_rate += kLatestWeight * (static_cast<float>(is_hit) - guesses.hit_rate);
    if (!is_hit) break;
  }
  guesses.tokens.clear();
}

class NgramDrafter final : public Drafter {
 public:
  NgramDrafter(const Speculation& settings, int max_model_len)
      : settings_(settings), max_model_len_(max_model_len) {}

  void draft(std::span<const GroupStep> groups) override {
    for (const GroupStep& group : groups) {
      for (const Chunk& chunk : group.chunks) draft_for(*chunk.sequence);
    }
  }

 private:
  void draft_for(Sequence& sequence) const {
    const int max_drafts = std::min(settings_.num_tokens, sequence.max_drafts(max_model_len_));
    if (max_drafts == 0) return;
    Sequence::Guesses& guesses = sequence.guesses;
    score_guess(guesses, sequence.tokens);
    const std::optional<int> from = continuation(sequence.tokens, settings_.min_ngram, settings_.max_ngram);
    if (!from) return;

    // A match that runs into the end repeats.
    const int period = sequence.num_tokens() - *from;
    guesses.position = sequence.tokens.size();
    float chance = 1;
    for (int i = 0; i < max_drafts; ++i) {
      guesses.tokens.push_back(sequence.tokens[*from + i % period]);
      chance *= guesses.hit_rate;
      if (chance >= kLeastChance) sequence.drafts.push_back(guesses.tokens.back());
    }
  }

  Speculation settings_;
  int max_model_len_;
};

}  // namespace

std::unique_ptr<Drafter> make_ngram_drafter(const Speculation& settings, int max_model_len) {
  return std::make_unique<NgramDrafter>(settings, max_model_len);
}

}  // namespace moraine
