#pragma once

#include <climits>
#include <cstdint>
#include <span>
#include <vector>

// How several models share a machine: rules alone, with no process and no clock.
namespace moraine {

// What a model may take while it is loaded.
struct Footprint {
  int64_t memory_bytes = 0;  // of the host
  double device_share = 0;   // of an accelerator's memory
};

// For the models that are loaded at one time.
struct MachineBudget {
  int64_t memory_bytes = 0;
  int max_models = INT_MAX;

  bool holds(std::span<const Footprint> models) const;
};

struct Demand {
  Footprint least;            // that runs it well
  bool can_use_more = false;  // for a cache, or for experts that a GPU has no room for
};

// Models that fit together by their least footprints share what is left over, if they can use it. If not all
// do, each gets a share that leaves room for those that can be loaded beside it. Each fits alone.
std::vector<Footprint> share_memory(const MachineBudget& budget, std::span<const Demand> demands);

// Which of `loaded` must leave for the newcomer. The earlier ones go first, and none goes needlessly.
std::vector<int> choose_evictions(const MachineBudget& budget, std::span<const Footprint> loaded,
                                  Footprint newcomer);

// The threads of models that are busy at once: equal shares, but at least one and no more than each has.
std::vector<int> share_cores(int num_cores, std::span<const int> num_threads);

}  // namespace moraine
