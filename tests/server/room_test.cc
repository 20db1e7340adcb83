#include "server/router/sharing.h"

#include <gmock/gmock.h>

#include <random>

namespace moraine::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::vector<int64_t> shares_of(const MachineBudget& room, const std::vector<Demand>& demands) {
  std::vector<int64_t> bytes;
  for (const Footprint& footprint : share_memory(room, demands)) bytes.push_back(footprint.memory_bytes);
  return bytes;
}

TEST(MachineBudget, CachesShareWhatIsLeftOver) {
  EXPECT_THAT(shares_of({100}, {{{10}, false}, {{20}, true}, {{30}, true}}), ElementsAre(10, 40, 50));
  EXPECT_THAT(shares_of({100, 1}, {{{10}, false}, {{20}, true}, {{300}, true}}), ElementsAre(10, 100, 100));
}

TEST(MachineBudget, LargeModelsThatTakeTurnsLeaveRoomForTheSmallOnes) {
  EXPECT_THAT(shares_of({100}, {{{60}, true}, {{5}, false}, {{70}, true}, {{5}, false}}),
              ElementsAre(90, 5, 90, 5));
}

TEST(MachineBudget, IfOnlyTheirNumberIsBoundAnyTwoFit) {
  EXPECT_THAT(shares_of({100, 2}, {{{20}, true}, {{20}, true}, {{10}, true}}), ElementsAre(50, 50, 45));
}

TEST(MachineBudget, AnAcceleratorIsSharedByUtilization) {
  const MachineBudget room{100};
  EXPECT_TRUE(room.holds(std::vector<Footprint>{{1, 0.7}, {1, 0.2}, {1, 0.1}}));
  EXPECT_FALSE(room.holds(std::vector<Footprint>{{1, 0.9}, {1, 0.9}}));
}

TEST(MachineBudget, TheEarliestLeaveAndNoneNeedlessly) {
  const std::vector<Footprint> loaded = {{10}, {40}, {40}};
  EXPECT_THAT(choose_evictions({100}, loaded, {10}), IsEmpty());
  EXPECT_THAT(choose_evictions({100}, loaded, {20}), ElementsAre(0));
  EXPECT_THAT(choose_evictions({100}, loaded, {50}), ElementsAre(1));
  EXPECT_THAT(choose_evictions({100}, loaded, {60}), ElementsAre(0, 1));
  EXPECT_THAT(choose_evictions({100, 3}, loaded, {1}), ElementsAre(0));
}

TEST(MachineBudget, WhateverTheModelsEachFitsAndWhatFitsTogetherStillDoes) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    const MachineBudget room{static_cast<int64_t>(1 + random() % 200), static_cast<int>(1 + random() % 6)};
    std::vector<Demand> demands(2 + random() % 4);
    std::vector<Footprint> least;
    for (Demand& demand : demands) {
      demand = {{static_cast<int64_t>(1 + random() % 80)}, random() % 2 == 0};
      least.push_back(demand.least);
    }
    const std::vector<Footprint> footprints = share_memory(room, demands);
    ASSERT_EQ(room.holds(footprints), room.holds(least));

    std::vector<Footprint> loaded;
    for (size_t model = 0; model < demands.size(); ++model) {
      ASSERT_GE(footprints[model].memory_bytes, std::min(least[model].memory_bytes, room.memory_bytes));
      const std::vector<int> leaving = choose_evictions(room, loaded, footprints[model]);
      for (int num_gone = 0; const int index : leaving) {
        loaded.erase(loaded.begin() + index - num_gone++);
      }
      loaded.push_back(footprints[model]);
      ASSERT_TRUE(room.holds(loaded));
    }
  }
}

TEST(MachineBudget, BusyModelsShareTheCores) {
  EXPECT_THAT(share_cores(8, std::vector{8, 8}), ElementsAre(4, 4));
  EXPECT_THAT(share_cores(8, std::vector{8, 8, 8}), ElementsAre(2, 3, 3));
  EXPECT_THAT(share_cores(8, std::vector{8, 2}), ElementsAre(6, 2));
  EXPECT_THAT(share_cores(8, std::vector{3, 2}), ElementsAre(3, 2));
  EXPECT_THAT(share_cores(2, std::vector{2, 2, 2}), ElementsAre(1, 1, 1));
}

}  // namespace
}  // namespace moraine::testing
