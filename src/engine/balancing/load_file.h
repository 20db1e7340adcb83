#pragma once

#include <filesystem>

#include "platform/expert_placement.h"
#include "platform/model_shape.h"

// {"version": 1, "expert_tokens": {"LAYER": [TOKENS OF EACH EXPERT], ...}}
namespace moraine {

// Throws an Error if it is of another model.
ExpertLoads read_expert_loads(const std::filesystem::path& file, const ModelShape& model);

// Whole or not at all, and for its owner alone, as load is a fingerprint of the prompts.
void write_expert_loads(const std::filesystem::path& file, const ExpertLoads& loads);

}  // namespace moraine
