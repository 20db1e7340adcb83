#include "base/cpu_topology.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <iostream>
#include <set>

#include "base/numa.h"

namespace moraine::testing {
namespace {

using Nodes = std::vector<Cpus>;

// As Linux numbers them: CPUs 0 and 4 are one core.
constexpr const char* kTwoSockets = "pack:2 [numa] core:2 pu:2(indexes=0,4,1,5,2,6,3,7)";

TEST(CpuTopology, CountsTheThreadsOfACoreOnce) {
  const CpuTopology topology = CpuTopology::synthetic(kTwoSockets);
  EXPECT_EQ(topology.count_cores({0, 1, 2, 3, 4, 5, 6, 7}), 4);
  EXPECT_EQ(topology.count_cores({0, 4}), 1);
  EXPECT_EQ(topology.count_cores({4, 5}), 2);
}

TEST(CpuTopology, SplitsCpusByNode) {
  const CpuTopology topology = CpuTopology::synthetic(kTwoSockets);
  EXPECT_EQ(topology.split_by_node({0, 1, 2, 3, 4, 5, 6, 7}), (Nodes{{0, 1, 4, 5}, {2, 3, 6, 7}}));
  EXPECT_EQ(topology.split_by_node({2, 7}), (Nodes{{2, 7}}));
}

TEST(CpuTopology, OrdersNodesByTheirNumbers) {
  EXPECT_EQ(CpuTopology::synthetic("numa:2(indexes=12,0) core:1 pu:1").split_by_node({0, 1}),
            (Nodes{{1}, {0}}));
}

TEST(CpuTopology, FindsNodesThatShareASocketOrACache) {
  EXPECT_EQ(CpuTopology::synthetic("pack:1 l3:2 [numa] core:2 pu:1").split_by_node({0, 1, 2, 3}),
            (Nodes{{0, 1}, {2, 3}}));
}

TEST(CpuTopology, ASecondKindOfMemoryAddsNoNode) {
  EXPECT_EQ(CpuTopology::synthetic("pack:2 [numa] [numa] core:1 pu:1").split_by_node({0, 1}),
            (Nodes{{0}, {1}}));
}

TEST(CpuTopology, WhatHwlocDoesNotKnowIsACoreOnTheFirstNode) {
  const CpuTopology topology = CpuTopology::synthetic("pu:2");
  EXPECT_EQ(topology.count_cores({0, 1, 9}), 3);
  EXPECT_EQ(topology.split_by_node({0, 1, 9}), (Nodes{{0, 1, 9}}));
}

int cores_by_the_kernel() {
  std::set<int> cores;
  for (int cpu : allowed_cpus()) {
    std::ifstream("/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list") >>
        cpu;
    cores.insert(cpu);
  }
  return static_cast<int>(cores.size());
}

// In a new process, which has not read its topology yet.
TEST(CpuTopology, OfThisMachineHeedsNoVariableAndSaysNothing) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto count_cores = [] {
    setenv("HWLOC_SYNTHETIC", "core:1 pu:64", 1);
    setenv("HWLOC_COMPONENTS_VERBOSE", "1", 1);
    std::cerr << CpuTopology::of_this_machine().count_cores(allowed_cpus()) << " cores, and "
              << std::getenv("HWLOC_SYNTHETIC");
    std::_Exit(0);
  };
  EXPECT_EXIT(count_cores(), ::testing::ExitedWithCode(0),
              ::testing::Eq(std::to_string(cores_by_the_kernel()) + " cores, and core:1 pu:64"));
}

}  // namespace
}  // namespace moraine::testing
