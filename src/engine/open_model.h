#pragma once

#include "checkpoint/checkpoint.h"
#include "engine/options.h"
#include "models/model.h"

// The model that the engine's options make of a checkpoint, on whatever machine.
namespace moraine {

// A rank's shard of the model, with the weights and the recipe that the options ask for. Its problems are not
// thrown.
Model open_model(const Checkpoint& checkpoint, const EngineOptions& options, int rank = 0);

// The same, ready for a device, or an Error with its problems.
Model runnable_model(const Checkpoint& checkpoint, const EngineOptions& options, int rank = 0);

}  // namespace moraine
