#include "base/numa.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <thread>

#include "base/machine.h"
#include "base/thread_pool.h"

namespace moraine::testing {
namespace {

// This machine's first and last CPU play two nodes.
class Numa : public ::testing::Test {
 protected:
  void SetUp() override {
    if (usable_cores() < 2) GTEST_SKIP() << "this needs two cores";
  }

  // With the CPUs of a thread that the rank starts.
  std::pair<ThreadPlacement, Cpus> place(int rank, int num_ranks, std::optional<int> threads = {}) const {
    std::pair<ThreadPlacement, Cpus> result;
    std::jthread([&] {
      result.first = place_rank({{first}, {last}}, rank, num_ranks, threads);
      std::jthread([&] { result.second = allowed_cpus(); }).join();
    }).join();
    return result;
  }

  const int first = allowed_cpus().front();
  const int last = allowed_cpus().back();
};

TEST_F(Numa, EveryAllowedCpuIsOnOneNode) {
  Cpus all;
  for (const Cpus& node : numa_nodes()) all.insert(all.end(), node.begin(), node.end());
  EXPECT_THAT(all, ::testing::UnorderedElementsAreArray(allowed_cpus()));
}

TEST_F(Numa, RanksShareTheNodesOut) {
  EXPECT_EQ(place(0, 1), std::pair(ThreadPlacement{2, {{first}, {last}}}, Cpus{first}));
  EXPECT_EQ(place(1, 2), std::pair(ThreadPlacement{1, {{last}}}, Cpus{last}));
  EXPECT_EQ(place(1, 4).second, Cpus{first});
  EXPECT_EQ(place(2, 4).second, Cpus{last});
}

TEST_F(Numa, ThreadsTakeAsFewNodesAsHoldThemOrRunAnywhere) {
  EXPECT_EQ(place(0, 1, 1), std::pair(ThreadPlacement{1, {{first}}}, Cpus{first}));
  EXPECT_EQ(place(0, 1, 3), std::pair(ThreadPlacement{3}, Cpus{first, last}));
}

TEST_F(Numa, ANodesWorkIsDoneOnItsOwnCpus) {
  std::vector<std::vector<Cpus>> seen = {std::vector<Cpus>(3), std::vector<Cpus>(500)};
  std::jthread([&] {
    ThreadPool pool(place_rank({{first}, {last}}, 0, 1, std::nullopt));
    pool.for_each_by_node(std::array{3, 500},
                          [&](int node, int index) { seen[node][index] = allowed_cpus(); });
  }).join();
  EXPECT_THAT(seen[0], ::testing::Each(Cpus{first}));
  EXPECT_THAT(seen[1], ::testing::Each(Cpus{last}));
}

}  // namespace
}  // namespace moraine::testing
