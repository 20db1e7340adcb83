#include <gtest/gtest.h>

#include "comm/watchdog.h"
#include "support/errors.h"
#include "support/thread_ranks.h"

namespace moraine::testing {
namespace {

using namespace std::chrono_literals;

std::vector<Watchdog::Peer> peers(std::initializer_list<int> ranks) {
  std::vector<Watchdog::Peer> list;
  for (const int rank : ranks) list.push_back({rank, fmt::format("rank {}", rank)});
  return list;
}

TEST(Wait, SaysWhoWaitedForWhomAndFailsEveryLaterOne) {
  const auto ranks = thread_communicators(3);
  const auto wait = [&](int peer) {
    ranks[1]->wait(ranks[1]->receive(peer, Channel::calls, {}), "a combine", 1ms);
  };
  EXPECT_THAT([&] { wait(2); }, fails_with("rank 1 waited", "for rank 2 in a combine"));
  EXPECT_THAT([&] { wait(0); }, fails_with("for rank 2"));
}

TEST(Wait, OutlastsItsPatienceWhileDeadlinesAreSuspended) {
  const auto ranks = thread_communicators(2);
  ranks[1]->suspend_deadlines(true);
  const std::jthread late([&] {
    std::this_thread::sleep_for(50ms);
    ranks[0]->send(1, Channel::calls, {});
  });
  EXPECT_EQ(ranks[1]->wait(ranks[1]->receive(0, Channel::calls, {}), "a combine", 1ms), 0);
}

TEST(Watchdog, NamesTheSilentRankNotTheOneThatIsWaitedFor) {
  const auto ranks = thread_communicators(3);
  const Watchdog alive(*ranks[1], peers({0}), 1h, [] {});
  const Watchdog rank_zero(*ranks[0], peers({1, 2}), 1s, [] {});
  EXPECT_THAT([&] { ranks[0]->wait(ranks[0]->receive(1, Channel::calls, {}), "a dispatch"); },
              fails_with("rank 2 has been silent"));
}

TEST(Topology, NumbersNodesByTheirFirstRanksAndWrapsCounterparts) {
  const Topology topology(std::vector{7, 3, 7, 7, 3});
  EXPECT_THAT(topology.ranks_by_node(), ::testing::ElementsAre(0, 2, 3, 1, 4));
  EXPECT_EQ(topology.counterpart(2, 1), 4);
  EXPECT_EQ(topology.counterpart(3, 1), 1);
  EXPECT_EQ(topology.counterpart(3, 0), 3);
}

}  // namespace
}  // namespace moraine::testing
