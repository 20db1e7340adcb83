#pragma once

#include "base/error.h"
#include "device/cuda/gpu.h"
#include "support/fixture_cases.h"

namespace moraine::testing {

// With a small cache and few graphs, as the emulation fills the one and runs each of the others once.
inline EngineOptions on_gpu(EngineOptions options) {
  options.device.name = "cuda";
  options.parallel.platform = "cuda";
  options.scheduler.max_num_seqs = std::min(options.scheduler.max_num_seqs, 4);
  options.scheduler.max_num_batched_tokens = std::min(options.scheduler.max_num_batched_tokens, 48);
  if (!options.cache.num_blocks) options.cache.num_blocks = 40;
  if (options.graphs.capture_sizes.empty()) options.graphs.capture_sizes = {4};
  return options;
}

inline bool has_gpus(int count) {
  ThreadPool pool(1);
  try {
    return cuda::open_gpu({.pool = pool, .local_rank = count - 1}) != nullptr;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace moraine::testing
