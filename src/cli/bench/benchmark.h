#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "engine/engine.h"

namespace moraine::cli {

// Lengths are in tokens, for each sequence.
struct Workload {
  int input_len = 512;
  int output_len = 128;
  int concurrency = 1;
  int depth = 0;  // already in the cache when the input starts
  int repeats = 3;
  uint64_t seed = 0;
};

// The measurements of prefill, or of decode.
struct Phase {
  std::vector<double> tokens_per_second;     // one for each repeat
  std::map<std::string, double> op_seconds;  // over all repeats, with EngineOptions::profile
};

struct Measurements {
  Phase prefill;
  Phase decode;  // empty with an output of one token, which prefill gives
};

// Warms up, then times the workload on random tokens. The engine must have room for all sequences in one
// step.
Measurements measure(Engine& engine, const Workload& workload);

}  // namespace moraine::cli
