#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/options.h"
#include "engine/weights/placement.h"
#include "models/model.h"

// Which of a model's routed experts lie on the host, while a device with memory of its own runs the rest.
namespace moraine {

// With this device and these ranks.
bool may_split(const EngineOptions& options);

// Puts those of the layers below `num_layers` there, and no others. A draft head's layer follows the last.
// N-gram tables go with the first of them: they are huge, and a token reads only a few of their rows.
void leave_experts_on_host(Model& model, int num_layers);

// The numbers of those that could go there, ascending.
std::vector<int> layers_with_experts(const Model& model);

struct ExpertSplit {
  std::vector<int> layers;  // on the host
  int64_t host_bytes = 0;   // of their experts
  int64_t table_bytes = 0;  // of the n-gram tables, which are pinned there

  explicit operator bool() const { return !layers.empty(); }

  // "the routed experts of layers 0 to 35 (40.5 GiB) run on the CPU"
  std::string describe() const;
};

ExpertSplit expert_split(const Model& model);

// What the host needs to keep those experts in memory, with a step's activations and the parcels for copies.
int64_t host_demand_bytes(const Model& model, const EngineOptions& options);

WeightPlacement place_host_experts(const Model& model, const EngineOptions& options, int64_t usable_bytes);

}  // namespace moraine
