#include "moe/dispatchers.h"

#include <gtest/gtest.h>

#include <barrier>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>
#include <random>

#include "support/allocations.h"
#include "support/errors.h"
#include "support/thread_ranks.h"

// Every dispatcher against one plain sum, bit for bit, with ranks that are threads.
namespace moraine::testing {
namespace {

using enum DispatchMethod;
constexpr std::array kMethods = {allgather, all2allv, mc2, mc2_hierarchical};

// Not linear, and of many magnitudes, so that another order of addition shows.
float expert_output(int expert, float x) { return x * x * static_cast<float>(1 << expert % 13) / 3 - x; }

struct ReplicaInput {
  std::vector<float> rows;
  std::vector<Choice> routes;
};

class Scenario {
 public:
  Scenario(Layout layout, Topology topology, DispatchShape shape)
      : layout(layout), topology(std::move(topology)), shape(shape) {}

  // Tokens choose among the first `num_chosen_from` experts.
  std::vector<ReplicaInput> make_step(const std::vector<int>& counts, int num_chosen_from) {
    std::vector<int> experts(num_chosen_from);
    std::iota(experts.begin(), experts.end(), 0);
    std::normal_distribution<float> normal;
    std::vector<ReplicaInput> replicas;
    for (const int count : counts) {
      ReplicaInput& replica = replicas.emplace_back();
      std::generate_n(std::back_inserter(replica.rows), count * shape.width, [&] { return normal(random_); });
      for (int token = 0; token < count; ++token) {
        std::vector<int> chosen;
        std::ranges::sample(experts, std::back_inserter(chosen), shape.top_k, random_);
        for (const int expert : chosen) replica.routes.push_back({expert, normal(random_)});
      }
    }
    return replicas;
  }

  float rank_sum(int rank, const Choice* routes, float x) const {
    float sum = 0;
    for (const auto [expert, weight] : std::span(routes, shape.top_k)) {
      if (experts_of(rank, layout.num_ranks(), shape.num_experts).contains(expert)) {
        sum += weight * expert_output(expert, x);
      }
    }
    return sum;
  }

  float expected(const ReplicaInput& replica, int token, int column) const {
    float total = 0;
    for (int node = 0; node < topology.num_nodes(); ++node) {
      float subtotal = 0;
      for (const int rank : topology.ranks_of(node)) {
        subtotal +=
            rank_sum(rank, &replica.routes[token * shape.top_k], replica.rows[token * shape.width + column]);
      }
      total += subtotal;
    }
    return total;
  }

  Layout layout;
  Topology topology;
  DispatchShape shape;

 private:
  std::mt19937 random_{11};
};

// One rank's dispatchers, with experts behind them.
class Participant {
 public:
  Participant(Communicator& communicator, const Scenario& scenario, int capacity)
      : scenario_(scenario),
        width_(scenario.shape.width),
        ranks_{communicator, scenario.layout, scenario.topology},
        dispatchers_(ranks_, scenario.shape, capacity),
        partials_(scenario.layout.data * scenario.shape.max_tokens * width_),
        sums_(scenario.shape.max_tokens * width_) {}

  // Returns how many of its sums are wrong.
  int run(DispatchMethod method, const std::vector<ReplicaInput>& step) {
    const ReplicaInput& replica = step[ranks_.replica()];
    const int count = static_cast<int>(replica.rows.size()) / width_;
    const Dispatcher::Handle handle = dispatchers_[method].dispatch(
        {.count = count,
         .routes = {replica.routes.data(), scenario_.shape.top_k},
         .rows = {reinterpret_cast<const std::byte*>(replica.rows.data()), width_ * 4},
         .row_bytes = width_ * 4});
    float* next = partials_.data();
    for (const auto [routes, row] : handle.arrivals) {
      for (const float x : std::span(reinterpret_cast<const float*>(row), width_)) {
        *next++ = scenario_.rank_sum(ranks_.rank(), routes, x);
      }
    }
    std::ranges::fill(sums_, NAN);
    dispatchers_[method].combine(handle, {partials_.data(), width_}, {sums_.data(), width_});

    int num_wrong = 0;
    const Range own = slice_of(count, ranks_.rank(), ranks_.layout) * width_;
    for (int i = own.begin; i < own.end; ++i) {
      const float wanted = scenario_.expected(replica, i / width_, i % width_);
      num_wrong += std::bit_cast<uint32_t>(sums_[i]) == std::bit_cast<uint32_t>(wanted) ? 0 : 1;
    }
    return num_wrong;
  }

  Traffic traffic(DispatchMethod method) const { return dispatchers_[method].traffic(); }

 private:
  const Scenario& scenario_;
  int width_;
  Ranks ranks_;
  Dispatchers dispatchers_;
  std::vector<float> partials_;
  std::vector<float> sums_;
};

Scenario random_scenario(std::mt19937& random) {
  const auto between = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  const Layout layout{between(1, 3), between(1, 4), true};
  std::vector<int> nodes(layout.num_ranks());  // of any sizes, and not in runs
  for (int& node : nodes) node = between(0, 2);
  const int num_experts = layout.num_ranks() + between(0, 12);
  return {layout,
          Topology(nodes),
          {num_experts, between(1, std::min(num_experts, 6)), between(1, 9), between(1, 10)}};
}

TEST(Dispatchers, AllGiveTheBitsOfTheTreeInAnyOrderOfUse) {
  std::mt19937 random(3);
  for (int round = 0; round < 25; ++round) {
    Scenario scenario = random_scenario(random);
    const int capacity = scenario.shape.max_tokens;
    const auto same = [&](int count) { return std::vector(scenario.layout.data, count); };
    std::vector<int> lone = same(0);
    lone.back() = capacity;
    std::vector<int> ragged = same(0);
    for (int& count : ragged) count = static_cast<int>(random() % (capacity + 1));
    const int all = scenario.shape.num_experts;
    const std::vector steps = {scenario.make_step(ragged, all), scenario.make_step(same(0), all),
                               scenario.make_step(lone, all), scenario.make_step(same(capacity), all),
                               scenario.make_step(same(capacity), scenario.shape.top_k)};
    on_ranks(scenario.layout.num_ranks(), [&](Communicator& communicator) {
      Participant participant(communicator, scenario, capacity);
      for (size_t step = 0; step < steps.size(); ++step) {
        for (const DispatchMethod method : kMethods) {
          EXPECT_EQ(participant.run(method, steps[step]), 0)
              << "round " << round << ", step " << step << ", " << name_of(method);
        }
      }
    });
  }
}

TEST(Dispatchers, AFullStepForOneExpertLosesNoToken) {
  Scenario scenario({2, 3, true}, Topology::in_runs(6, 4), {12, 1, 5, 7});
  const auto step = scenario.make_step({7, 7, 7}, 1);
  on_ranks(6, [&](Communicator& communicator) {
    Participant participant(communicator, scenario, 7);
    for (const DispatchMethod method : kMethods) {
      EXPECT_EQ(participant.run(method, step), 0) << name_of(method);
    }
  });
}

TEST(Dispatchers, OneTokenAboveTheCapacityIsRefusedByMc2AndTakenByTheOthers) {
  Scenario scenario({1, 2, true}, Topology::in_runs(2, 1), {4, 2, 3, 9});
  const auto step = scenario.make_step({9, 9}, 4);
  on_ranks(2, [&](Communicator& communicator) {
    Participant participant(communicator, scenario, 8);
    EXPECT_THAT([&] { participant.run(mc2, step); }, fails_with("for 8 tokens", "given 9"));
    EXPECT_THAT([&] { participant.run(mc2_hierarchical, step); }, fails_with("for 8 tokens", "given 9"));
    EXPECT_EQ(participant.run(all2allv, step), 0);
    EXPECT_EQ(participant.run(allgather, step), 0);
  });
}

TEST(Dispatchers, EachMovesItsOwnBytes) {
  // Rank 0 has three tokens, each for the two experts of ranks 2 and 3, which are the other node.
  constexpr int64_t kSum = 10 * 4;
  constexpr int64_t kToken = kSum + 4 * sizeof(Choice);
  Scenario scenario({1, 4, true}, Topology::in_runs(4, 2), {8, 4, 10, 64});
  auto step = scenario.make_step({3, 0, 0, 0}, 4);
  for (Choice& route : step[0].routes) route.expert += 4;

  std::mutex mutex;
  std::map<DispatchMethod, Traffic> totals;
  on_ranks(4, [&](Communicator& communicator) {
    Participant participant(communicator, scenario, 64);
    for (const DispatchMethod method : kMethods) {
      EXPECT_EQ(participant.run(method, step), 0);
      const std::scoped_lock lock(mutex);
      totals[method] += participant.traffic(method);
    }
  });
  const auto bytes = [&](DispatchMethod method) {
    return std::pair(totals[method].intra_node, totals[method].inter_node);
  };
  constexpr int64_t kOneWayAndBack = 3 * (kToken + kSum);
  constexpr int64_t kCount = sizeof(size_t);
  EXPECT_EQ(bytes(allgather), std::pair(kOneWayAndBack, 2 * kOneWayAndBack));
  EXPECT_EQ(bytes(all2allv), std::pair(4 * kCount, 8 * kCount + 2 * kOneWayAndBack));
  EXPECT_EQ(bytes(mc2), std::pair(int64_t{0}, 2 * kOneWayAndBack));
  EXPECT_EQ(bytes(mc2_hierarchical), std::pair(kOneWayAndBack, kOneWayAndBack));
}

TEST(Dispatchers, AllocateNothingOnceMade) {
  Scenario scenario({2, 2, true}, Topology::in_runs(4, 2), {9, 3, 5, 8});
  const auto step = scenario.make_step({8, 5}, 9);
  std::vector<int64_t> counts;
  counts.reserve(2);
  std::barrier all_there(4, [&]() noexcept { counts.push_back(num_allocations); });
  on_ranks(4, [&](Communicator& communicator) {
    Participant participant(communicator, scenario, 8);
    all_there.arrive_and_wait();
    int num_wrong = 0;
    for (const DispatchMethod method : kMethods) num_wrong += participant.run(method, step);
    all_there.arrive_and_wait();
    EXPECT_EQ(num_wrong, 0);
  });
  EXPECT_GT(counts[0], 0);
  EXPECT_EQ(counts[1], counts[0]);
}

}  // namespace
}  // namespace moraine::testing
