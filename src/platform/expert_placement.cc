#include "platform/expert_placement.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "base/numbers.h"

namespace moraine {
namespace {

double load_of_rank(const std::vector<int>& experts, std::span<const double> each) {
  return std::accumulate(experts.begin(), experts.end(), 0.0,
                         [each](double sum, int expert) { return sum + each[expert]; });
}

std::vector<double> load_of_each_replica(std::span<const int64_t> load, std::span<const int> num_replicas) {
  std::vector<double> each(load.size());
  for (size_t expert = 0; expert < load.size(); ++expert) {
    each[expert] = static_cast<double>(load[expert]) / num_replicas[expert];
  }
  return each;
}

// Each further replica goes to the expert whose replicas have the most to do.
std::vector<int> count_replicas(std::span<const int64_t> load, int num_redundant, int num_ranks) {
  std::vector<int> counts(load.size(), 1);
  std::vector<double> each(load.begin(), load.end());
  for (int added = 0; added < num_redundant; ++added) {
    const auto hottest = std::ranges::max_element(each) - each.begin();
    ++counts[hottest];
    each[hottest] = counts[hottest] < num_ranks ? static_cast<double>(load[hottest]) / counts[hottest] : -1;
  }
  return counts;
}

// In turn, so that no rank gets one twice. The ranks that have a place more come first in each round.
void deal(ExpertPlacement& placement, std::span<const int> counts, std::span<const double> each) {
  std::vector<int> ranks(placement.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  std::ranges::stable_sort(ranks, std::greater(), [&](int rank) { return placement[rank].size(); });
  std::vector<int> experts(counts.size());
  std::iota(experts.begin(), experts.end(), 0);
  std::ranges::stable_sort(experts, std::greater(), [each](int expert) { return each[expert]; });
  for (size_t turn = 0; const int expert : experts) {
    for (int replica = 0; replica < counts[expert]; ++replica, ++turn) {
      placement[ranks[turn % ranks.size()]][turn / ranks.size()] = expert;
    }
  }
}

// Makes the swap that leaves the fullest rank and its partner most even. False if none helps.
bool relieve_fullest(ExpertPlacement& placement, std::span<const double> each) {
  constexpr double kLeastGain = 1e-9;  // more than rounding, or swaps might go round for ever
  std::vector<double> loads;
  for (const std::vector<int>& experts : placement) loads.push_back(load_of_rank(experts, each));
  const auto fullest = std::ranges::max_element(loads) - loads.begin();
  double lowest_peak = loads[fullest] * (1 - kLeastGain);
  std::optional<std::pair<int*, int*>> best;
  for (size_t rank = 0; rank < placement.size(); ++rank) {
    for (int& given : placement[fullest]) {
      if (std::ranges::count(placement[rank], given) > 0) continue;
      for (int& taken : placement[rank]) {
        const double moved = each[given] - each[taken];
        const double peak = std::max(loads[fullest] - moved, loads[rank] + moved);
        if (peak >= lowest_peak || std::ranges::count(placement[fullest], taken) > 0) continue;
        lowest_peak = peak;
        best = {&given, &taken};
      }
    }
  }
  if (best) std::swap(*best->first, *best->second);
  return best.has_value();
}

}  // namespace

ExpertPlacement plain_placement(int num_experts, int num_redundant, int num_ranks) {
  ExpertPlacement placement(num_ranks);
  for (int rank = 0; rank < num_ranks; ++rank) {
    const Range slots = share({0, num_experts + num_redundant}, rank, num_ranks);
    for (int slot = slots.begin; slot < slots.end; ++slot) placement[rank].push_back(slot % num_experts);
    std::ranges::sort(placement[rank]);
  }
  return placement;
}

ExpertPlacement balanced_placement(std::span<const int64_t> load, int num_redundant, int num_ranks) {
  ExpertPlacement plain = plain_placement(static_cast<int>(load.size()), num_redundant, num_ranks);
  const std::vector<int> counts = count_replicas(load, num_redundant, num_ranks);
  const std::vector<double> each = load_of_each_replica(load, counts);
  ExpertPlacement placement = plain;
  deal(placement, counts, each);
  while (relieve_fullest(placement, each)) continue;
  for (std::vector<int>& experts : placement) std::ranges::sort(experts);
  return imbalance(placement, load) < imbalance(plain, load) ? placement : plain;
}

double imbalance(const ExpertPlacement& placement, std::span<const int64_t> load) {
  std::vector<int> counts(load.size());
  for (const std::vector<int>& experts : placement) {
    for (const int expert : experts) ++counts[expert];
  }
  const std::vector<double> each = load_of_each_replica(load, counts);
  double peak = 0;
  for (const std::vector<int>& experts : placement) peak = std::max(peak, load_of_rank(experts, each));
  const double total = std::accumulate(load.begin(), load.end(), 0.0);
  return total > 0 ? peak * static_cast<double>(placement.size()) / total : 1;
}

}  // namespace moraine
