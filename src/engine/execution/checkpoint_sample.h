#pragma once

#include "base/sha256.h"
#include "checkpoint/checkpoint.h"
#include "engine/options.h"

namespace moraine {

// A digest of the configs, and of the sizes and some pages of the weights' and the adapters' files. It tells
// ranks whether their machines hold the same release. It reads a few MiB, so it does not find damage in one
// place.
Digest sample_checkpoint(const Checkpoint& checkpoint, const ModelOptions& options);

}  // namespace moraine
