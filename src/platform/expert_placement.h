#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

// Which ranks hold which experts of a layer. These are pure functions, so all ranks come to the same answer.
namespace moraine {

using ExpertLoads = std::map<int, std::vector<int64_t>>;  // tokens, by layer and expert

// For each rank its experts, ascending. Every expert has a rank, and a redundant one has several.
using ExpertPlacement = std::vector<std::vector<int>>;

// For no load in particular: in the order of their numbers, and then the first ones again.
ExpertPlacement plain_placement(int num_experts, int num_redundant, int num_ranks);

// With as many on each rank, but so that the fullest rank has little load. The plain one if that does as
// well.
ExpertPlacement balanced_placement(std::span<const int64_t> load, int num_redundant, int num_ranks);

// The fullest rank's load over the mean, if each expert's replicas share its load evenly. 1 without any load.
double imbalance(const ExpertPlacement& placement, std::span<const int64_t> load);

}  // namespace moraine
