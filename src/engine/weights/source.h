#pragma once

#include "checkpoint/checkpoint.h"
#include "device/weight_files.h"
#include "engine/options.h"

namespace moraine {

// Its files are the very ones that `weights` reads, whatever their names lead to by now.
WeightSource weight_source(const Checkpoint& checkpoint, const Weights& weights, const EngineOptions& options,
                           int rank);

}  // namespace moraine
