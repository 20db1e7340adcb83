#pragma once

#include <span>

#include "engine/execution/executor.h"

// What the log says of a model as it starts.
namespace moraine {

// Before the weights are read: the platform's remarks, the layout and the pipeline stages. `shards` is by
// rank, and `world` is null with one.
void log_ranks(const OpenModel& open, const StepRules& rules, World* world,
               std::span<const ShardInfo> shards);

// Once it can take requests: its weights, its cache and its device.
void log_start(const Executor& executor, const EngineOptions& options);

}  // namespace moraine
