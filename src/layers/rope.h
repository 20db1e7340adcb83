#pragma once

#include "checkpoint/config.h"
#include "graph/ops.h"

namespace moraine {

// The rotary embedding that a config of transformers 4 or 5 asks for. `default_base` is the family's.
op::RopeAngles rope_angles(const Config& config, int head_dim, double default_base = 10'000);

// The longest sequence that the model is meant for, with its rope scaling.
int max_positions(const Config& config);

}  // namespace moraine
