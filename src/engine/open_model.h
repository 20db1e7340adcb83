#pragma once

#include <cstdint>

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

// With its draft head and its encoder, if it has them.
int64_t weight_bytes(const Model& model);
int64_t cache_bytes_per_token(const Model& model, const EngineOptions& options);

Element cache_element(const Model& model, const EngineOptions& options);

}  // namespace moraine
