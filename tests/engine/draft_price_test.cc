#include "engine/drafting/draft_price.h"

#include <gtest/gtest.h>

#include <cmath>

namespace moraine::testing {
namespace {

// A step of one sequence takes 50 ms, and each sequence or draft adds `share` of that. Returns the number of
// rounds without drafts.
int run_rounds(DraftPrice& price, int count, int num_sequences, double share, int disturbed_round = -1) {
  int num_plain = 0;
  for (int round = 0; round < count; ++round) {
    const int num_drafts = std::isinf(price.next(num_sequences)) ? 0 : 2 * num_sequences;
    num_plain += num_drafts == 0 ? 1 : 0;
    const double seconds = 0.05 * (1 + share * (num_sequences - 1 + num_drafts));
    price.record({num_sequences, num_drafts, round == disturbed_round ? 10 * seconds : seconds});
  }
  return num_plain;
}

TEST(DraftPrice, IsMeasuredForEachSizeOfBatchInFewRounds) {
  DraftPrice price(0.01F);
  EXPECT_FLOAT_EQ(price.next(1), 0.01F);
  EXPECT_EQ(run_rounds(price, 22, 1, 0.25), 4);
  EXPECT_FLOAT_EQ(price.next(1), 0.25F);
  EXPECT_EQ(run_rounds(price, 650, 1, 0.25), 10);

  EXPECT_FLOAT_EQ(price.next(9), 0.01F);
  run_rounds(price, 22, 9, 0.25);
  EXPECT_FLOAT_EQ(price.next(9), 0.25F * 9 / 3);
  EXPECT_FLOAT_EQ(price.next(1), 0.25F);
}

TEST(DraftPrice, OutlastsAnyOneRoundThatWasDisturbed) {
  for (int round = 0; round < 22; ++round) {
    DraftPrice price(0);
    run_rounds(price, 22, 1, 0.25, round);
    EXPECT_FLOAT_EQ(price.next(1), 0.25F) << round;
  }
}

TEST(DraftPrice, ComparesOnlyRoundsOfTheSameSequences) {
  DraftPrice price(0.3F);
  price.record({2, 2, 0.02});
  price.record({3, 0, 0.01});
  price.record({0, 2, 5});
  price.record({3, 3, 0.02});
  EXPECT_FLOAT_EQ(price.next(3), 0.3F);
}

TEST(DraftPrice, BuysTheNumberOfDraftsThatBringsTokensFastest) {
  constexpr int kMost = 6;
  for (const float price : {0.0F, 0.07F, 0.33F, 0.61F, 0.95F}) {
    for (const float hit_rate : {0.02F, 0.4F, 0.62F, 0.85F, 1.0F}) {
      const auto speed = [&](int count) {
        double tokens = 0;
        for (int i = 0; i <= count; ++i) tokens += std::pow(hit_rate, i);
        return tokens / (1 + count * price);
      };
      const int chosen = num_worth_drafting(kMost, price, [&](int /*place*/) { return hit_rate; });
      for (int count = 0; count <= kMost; ++count) {
        EXPECT_GE(speed(chosen), speed(count)) << price << " " << hit_rate;
      }
    }
  }
  EXPECT_EQ(num_worth_drafting(kMost, INFINITY, [](int /*place*/) { return 1.0F; }), 0);
}

}  // namespace
}  // namespace moraine::testing
