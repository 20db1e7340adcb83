#pragma once

#include <span>
#include <vector>

#include "models/model.h"
#include "platform/cluster_estimate.h"

namespace moraine {

ModelWork work_of(const Model& model);

// The first layer of each stage, such that the dearest stage is as cheap as can be. The head and the draft
// head are the last stage's. Throws an Error if the model has too few places to be cut at.
std::vector<int> balance_stages(const Model& model, int num_stages);

// Leaves what that stage runs.
void keep_stage(Model& model, std::span<const int> first_layers, int stage);

}  // namespace moraine
