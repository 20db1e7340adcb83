#include <algorithm>

#include "engine/drafting/drafter.h"

namespace moraine {
namespace {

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

// What was last expected of a sequence from `position` on, and how such guesses have fared.
struct Guesses {
  std::weak_ptr<const Sequence> sequence;
  std::vector<Token> tokens;
  size_t position = 0;
  float hit_rate = 0.5F;
};

// A guess can be scored whether or not it ran. So a sequence whose drafts fail stops paying for them, and
// starts again as soon as they would have held.
void score_guess(Guesses& guesses, std::span<const Token> tokens) {
  for (size_t i = 0; i < guesses.tokens.size() && guesses.position + i < tokens.size(); ++i) {
    const bool is_hit = guesses.tokens[i] == tokens[guesses.position + i];
    guesses.hit_rate += kLatestWeight * (static_cast<float>(is_hit) - guesses.hit_rate);
    if (!is_hit) break;
  }
  guesses.tokens.clear();
}

class NgramDrafter final : public Drafter {
 public:
  explicit NgramDrafter(const Speculation& settings) : Drafter(settings, kFirstPrice), settings_(settings) {}

 private:
  Drafts draft_at(std::span<const Batch> batches, float price) override {
    Drafts drafts;
    std::erase_if(guesses_, [](const auto& entry) { return entry.second.sequence.expired(); });
    for (const Batch& batch : batches) {
      for (const Chunk& chunk : batch) {
        const Sequence& sequence = *chunk.sequence;
        const int count = std::min(settings_.num_tokens, max_drafts(chunk));
        if (count == 0) continue;
        Guesses& guesses = guesses_[sequence.id];
        guesses.sequence = chunk.sequence;
        drafts[sequence.id] = draft_after(sequence.tokens(), count, price, guesses);
      }
    }
    return drafts;
  }

  std::vector<Token> draft_after(std::span<const Token> tokens, int count, float price,
                                 Guesses& guesses) const {
    score_guess(guesses, tokens);
    const std::optional<int> from = continuation(tokens, settings_.min_ngram, settings_.max_ngram);
    if (!from) return {};

    // A match that runs into the end repeats.
    const std::span period = tokens.subspan(*from);
    guesses.position = tokens.size();
    for (int i = 0; i < count; ++i) guesses.tokens.push_back(period[i % period.size()]);
    const int num_drafts = num_worth_drafting(count, price, [&](int /*place*/) { return guesses.hit_rate; });
    return {guesses.tokens.begin(), guesses.tokens.begin() + num_drafts};
  }

  Speculation settings_;
  std::unordered_map<RequestId, Guesses> guesses_;
};

}  // namespace

std::unique_ptr<Drafter> make_ngram_drafter(const Speculation& settings) {
  return std::make_unique<NgramDrafter>(settings);
}

}  // namespace moraine
