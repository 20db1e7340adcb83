#pragma once

#include <cstdint>
#include <string>

#include "engine/options.h"
#include "models/model.h"

// Whether weights fit the host's memory, and what becomes of them if they do not.
namespace moraine {

struct WeightPlacement {
  WeightSizes sizes;
  int64_t most_bytes = 0;      // the largest weights that would fit
  bool fits = true;            // the process's own memory. If not, they stay in a file.
  int64_t resident_bytes = 0;  // what they take of the memory, in either way
  Residency residency;
};

// What the paged cache and the recurrent states want of the memory.
struct CacheNeeds {
  int64_t least_bytes = 0;  // to be of any use
  int64_t asked_bytes = 0;  // by flags; 0 if none does
};

WeightSizes weight_sizes(const Model& model);

// `room_bytes` is for weights and cache together.
WeightPlacement place_weights(const WeightSizes& sizes, const WeightOptions& options, int64_t room_bytes,
                              CacheNeeds cache);

// For weights that do not fit: what stays in memory, and what a token then costs.
std::string describe_paging(const WeightPlacement& placement, const ModelShape& shape);

}  // namespace moraine
