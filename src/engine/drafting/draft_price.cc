#include "engine/drafting/draft_price.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>
#include <vector>

#include "base/vectors.h"

namespace moraine {
namespace {

// Their median outlasts a round that another process has disturbed.
constexpr size_t kPricesKept = 7;

// A round without drafts forgoes their gain, so it comes seldom once a price is known.
constexpr int kRoundsBetweenFirstProbes = 4;
constexpr int kRoundsBetweenProbes = 64;
constexpr double kSecondsBetweenProbes = 0.1;

// Drafts that are all but certain always run, so that a price that is too high gets corrected.
constexpr float kHighestPrice = 0.95F;

int size_class(int num_sequences) { return std::bit_width(static_cast<unsigned>(num_sequences)); }

}  // namespace

void DraftPrice::record(const Round& round) {
  const Round before = std::exchange(last_, round);
  if (round.num_sequences == 0) return;
  auto& [prices, num_rounds, seconds] = records_[size_class(round.num_sequences)];
  const bool has_drafts = round.num_drafts > 0;
  num_rounds = has_drafts ? num_rounds + 1 : 0;
  seconds = has_drafts ? seconds + round.seconds : 0;
  if (before.num_sequences != round.num_sequences || (before.num_drafts > 0) == has_drafts) return;

  const Round& drafted = has_drafts ? round : before;
  const Round& plain = has_drafts ? before : round;
  const double price = (drafted.seconds / plain.seconds - 1) * round.num_sequences / drafted.num_drafts;
  prices.push_back(std::clamp(static_cast<float>(price), 0.0F, kHighestPrice));
  if (prices.size() > kPricesKept) prices.pop_front();
}

float DraftPrice::next(int num_sequences) const {
  const auto found = records_.find(size_class(num_sequences));
  if (found == records_.end()) return first_guess_;
  const auto& [prices, num_rounds, seconds] = found->second;
  const int rounds_between = prices.size() < kPricesKept ? kRoundsBetweenFirstProbes : kRoundsBetweenProbes;
  if (last_.num_sequences == num_sequences && num_rounds >= rounds_between &&
      seconds >= kSecondsBetweenProbes) {
    return std::numeric_limits<float>::infinity();
  }
  return prices.empty() ? first_guess_ : median(std::vector(prices.begin(), prices.end()));
}

}  // namespace moraine
