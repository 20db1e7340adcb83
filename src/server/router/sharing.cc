#include "server/router/sharing.h"

#include <algorithm>
#include <numeric>

namespace moraine {
namespace {

std::vector<int> indices_by(size_t count, const auto& key) {
  std::vector<int> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::stable_sort(indices, {}, key);
  return indices;
}

// The model, and those of `others` that fit beside it, in their order.
std::vector<int> loaded_with(int model, std::span<const int> others, const MachineBudget& budget,
                             std::span<const Footprint> least) {
  std::vector<int> combination = {model};
  std::vector<Footprint> together = {least[model]};
  for (const int other : others) {
    if (other == model) continue;
    together.push_back(least[other]);
    budget.holds(together) ? combination.push_back(other) : together.pop_back();
  }
  return combination;
}

// Of all that fit there may be too many to try. These are each model's with the most others, and with the
// largest.
std::vector<std::vector<int>> likely_combinations(const MachineBudget& budget,
                                                  std::span<const Footprint> least) {
  std::vector<std::vector<int>> combinations;
  for (const int sign : {1, -1}) {
    const std::vector<int> order =
        indices_by(least.size(), [&](int index) { return sign * least[index].memory_bytes; });
    for (const int model : order) combinations.push_back(loaded_with(model, order, budget, least));
  }
  return combinations;
}

}  // namespace

bool MachineBudget::holds(std::span<const Footprint> models) const {
  constexpr double kRounding = 1e-9;
  Footprint sum;
  for (const Footprint& model : models) {
    sum.memory_bytes += model.memory_bytes;
    sum.device_share += model.device_share;
  }
  return std::ssize(models) <= max_models && sum.memory_bytes <= memory_bytes &&
         sum.device_share <= 1 + kRounding;
}

std::vector<Footprint> share_memory(const MachineBudget& budget, std::span<const Demand> demands) {
  std::vector<Footprint> footprints;
  for (const auto& [least, can_use_more] : demands) {
    footprints.push_back(
        {std::min(least.memory_bytes, budget.memory_bytes), std::min(least.device_share, 1.0)});
  }
  std::vector<int64_t> extras(demands.size(), INT64_MAX);
  for (const std::vector<int>& combination : likely_combinations(budget, footprints)) {
    int64_t spare = budget.memory_bytes;
    int num_takers = 0;
    for (const int member : combination) {
      spare -= footprints[member].memory_bytes;
      num_takers += demands[member].can_use_more ? 1 : 0;
    }
    for (const int member : combination) {
      extras[member] = std::min(extras[member], demands[member].can_use_more ? spare / num_takers : 0);
    }
  }
  for (size_t model = 0; model < demands.size(); ++model) footprints[model].memory_bytes += extras[model];
  return footprints;
}

// Whoever should go last is the first to be asked to stay.
std::vector<int> choose_evictions(const MachineBudget& budget, std::span<const Footprint> loaded,
                                  Footprint newcomer) {
  std::vector<int> leaving;
  std::vector<Footprint> staying = {newcomer};
  for (int index = static_cast<int>(loaded.size()) - 1; index >= 0; --index) {
    staying.push_back(loaded[index]);
    if (budget.holds(staying)) continue;
    staying.pop_back();
    leaving.insert(leaving.begin(), index);
  }
  return leaving;
}

std::vector<int> share_cores(int num_cores, std::span<const int> num_threads) {
  std::vector<int> shares(num_threads.size());
  auto num_left = static_cast<int>(shares.size());
  for (const int model : indices_by(shares.size(), [&](int index) { return num_threads[index]; })) {
    shares[model] = std::clamp(num_cores / num_left--, 1, num_threads[model]);
    num_cores -= shares[model];
  }
  return shares;
}

}  // namespace moraine
