#pragma once

#include "checkpoint/config.h"
#include "platform/layout.h"

namespace moraine {

// What the fullest rank holds of a language model, counted in values, from the usual keys of a config. It
// is for families that have no graph to count. Norms, biases, draft heads and vision encoders are left out.
struct SizeEstimate {
  double layer_weights = 0;  // which quantising shrinks
  double other_weights = 0;  // embedding, head and routers
  double cache_per_token = 0;
};

// Throws an Error that names a size which the config lacks.
SizeEstimate estimate_sizes(const Config& config, const Layout& layout);

}  // namespace moraine
