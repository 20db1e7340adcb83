#pragma once

#include "checkpoint/config.h"
#include "layers/norm.h"

namespace moraine {

// Qwen4's per-layer embedding. The last few tokens are hashed into a large table, and each of the residual
// `streams` takes as much of what is found as it matches. Returns what to add to them. `index` counts the
// layers that have one, each of which hashes in its own way.
Value ngram_memory(const Scope& scope, Value streams, const Config& config, int index, const NormSpec& norms);

}  // namespace moraine
