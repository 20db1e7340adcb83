#include "base/numa.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

#include "base/machine.h"

namespace moraine::testing {
namespace {

// This machine's first and last CPU play two nodes.
class Numa : public ::testing::Test {
 protected:
  void SetUp() override {
    if (usable_cores() < 2) GTEST_SKIP() << "this needs two cores";
  }

  // The rank's cores, and the CPUs of a thread that it starts.
  std::pair<std::optional<int>, Cpus> place(int rank, int num_ranks, std::optional<int> threads = {}) const {
    std::pair<std::optional<int>, Cpus> result;
    std::jthread([&] {
      result.first = keep_on_one_node({{first}, {last}}, rank, num_ranks, threads);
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

TEST_F(Numa, RanksAndTheirThreadsStayOnOneNodeEach) {
  EXPECT_EQ(place(0, 1), std::pair(std::optional(1), Cpus{first}));
  EXPECT_EQ(place(1, 2), std::pair(std::optional(1), Cpus{last}));
  EXPECT_EQ(place(1, 4).second, Cpus{first});
  EXPECT_EQ(place(2, 4).second, Cpus{last});
}

TEST_F(Numa, MoreThreadsThanANodeHasGetAllNodes) {
  EXPECT_EQ(place(0, 1, 2), std::pair(std::optional<int>(), Cpus{first, last}));
}

}  // namespace
}  // namespace moraine::testing
