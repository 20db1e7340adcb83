#pragma once

#include <cstdint>

#include "engine/options.h"
#include "models/model.h"
#include "server/router/sharing.h"

// What one among several models needs of the machine, by the engine's own plans and without its weights.
namespace moraine::cli {

// For its weights, and a cache that holds a request of --max-model-len, or else of 8,192 tokens.
Demand demand_of(const Model& model, const EngineOptions& options);

// Its --max-model-len with that footprint. Throws the Error that loading it would.
int planned_length(const Model& model, const EngineOptions& options, const Footprint& footprint);

}  // namespace moraine::cli
