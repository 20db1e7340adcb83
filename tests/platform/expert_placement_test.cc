#include "platform/expert_placement.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "platform/cluster_estimate.h"

namespace moraine {
namespace {

TEST(ExpertPlacement, HasEveryExpertAndNoneTwiceOnARankAndIsNeverWorse) {
  std::mt19937 random(5);
  const auto between = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  for (int round = 0; round < 500; ++round) {
    const int num_ranks = between(1, 9);
    std::vector<int64_t> load(between(num_ranks, 40));
    for (int64_t& tokens : load) tokens = between(0, 3) == 0 ? 0 : int64_t{1} << between(0, 12);
    const int count = static_cast<int>(load.size());
    const int num_redundant = between(0, std::min(count * (num_ranks - 1), round % 2 == 0 ? 5 : 400));

    const ExpertPlacement plain = plain_placement(count, num_redundant, num_ranks);
    const ExpertPlacement placement = balanced_placement(load, num_redundant, num_ranks);
    std::set<int> placed;
    for (int rank = 0; rank < num_ranks; ++rank) {
      EXPECT_EQ(placement[rank].size(), plain[rank].size());
      EXPECT_EQ(std::ranges::adjacent_find(placement[rank], std::greater_equal()), placement[rank].end());
      placed.insert(placement[rank].begin(), placement[rank].end());
    }
    EXPECT_EQ(std::ssize(placed), count);
    EXPECT_LE(imbalance(placement, load), imbalance(plain, load));
  }
}

TEST(ExpertPlacement, PairsHotWithColdAndReplicatesWhatNoRankCouldBear) {
  const std::vector<int64_t> skewed = {9, 8, 7, 3, 2, 1};
  EXPECT_DOUBLE_EQ(imbalance(plain_placement(6, 0, 3), skewed), 1.7);
  EXPECT_DOUBLE_EQ(imbalance(balanced_placement(skewed, 0, 3), skewed), 1);

  const std::vector<int64_t> one_hot = {10, 90, 10, 10};
  EXPECT_DOUBLE_EQ(imbalance(balanced_placement(one_hot, 0, 3), one_hot), 2.25);
  EXPECT_DOUBLE_EQ(imbalance(balanced_placement(one_hot, 2, 3), one_hot), 1);
}

TEST(ClusterEstimate, PrefersStagesOnASlowLinkAndReplicasWhereTheModelFits) {
  const ModelWork work{.shape = {.num_layers = 48, .hidden_size = 2048, .num_experts = 128, .top_k = 8},
                       .dense_bytes = 1e9,
                       .expert_bytes = 29e9,
                       .dense_macs = 1e9,
                       .expert_macs = 1.8e9,
                       .gathered_floats = 7e5};
  Cluster cluster{.num_nodes = 4, .memory_bytes = 9e9, .latency_seconds = 1e-3};
  EXPECT_EQ(estimate_layouts(work, cluster, 16)[0].num_stages, 4);

  cluster.link_bytes_per_second = 50e9;
  cluster.latency_seconds = 1e-6;
  EXPECT_EQ(estimate_layouts(work, cluster, 1)[0].layout.tensor, 4);

  cluster = {.num_nodes = 4, .latency_seconds = 1e-3};
  const LayoutEstimate best = estimate_layouts(work, cluster, 16)[0];
  EXPECT_EQ(best.layout.data, 4);
  EXPECT_FALSE(best.layout.expert_parallel);
}

}  // namespace
}  // namespace moraine
