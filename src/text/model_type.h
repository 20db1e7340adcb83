#pragma once

#include <string_view>

#include "base/json_fwd.h"

namespace moraine {

// Whether config.json names this `model_type`, or one that adds to it, as qwen4_moe does to qwen4.
bool has_model_type(const Json& config, std::string_view type);

}  // namespace moraine
