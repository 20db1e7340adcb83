#pragma once

#include "device/ascend/npu.h"
#include "support/oracle.h"

// These tests run on whichever CANN the library path has: the stand-in, or in `make check-npu` the real one.
namespace moraine::testing {

inline bool is_310p() { return ascend::detect_soc() == Platform::ascend_310p; }

inline bool has_npus(int count) try {
  ThreadPool pool(1);
  return ascend::open_npu({.pool = pool, .local_rank = count - 1}) != nullptr;
} catch (const Error&) {
  return false;
}

// With steps short enough to cut a prompt, and a cache short enough to be shared.
inline EngineOptions on_npu(EngineOptions options) {
  options.device.name = "ascend";
  options.device.threads = 1;
  options.parallel.platform = name_of(ascend::detect_soc());
  options.scheduler.max_num_seqs = std::min(options.scheduler.max_num_seqs, 4);
  options.scheduler.max_num_batched_tokens = std::min(options.scheduler.max_num_batched_tokens, 48);
  if (!options.cache.num_blocks) options.cache.num_blocks = 40;
  return options;
}

}  // namespace moraine::testing
