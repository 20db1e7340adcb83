#pragma once

#include <span>
#include <string>

#include "base/json_fwd.h"
#include "engine/limits.h"

namespace moraine {

// The entries of /v1/models for one model: each of its names, and then its adapters.
Json model_cards(std::span<const std::string> names, const std::string& source,
                 const ModelCapabilities& model);

}  // namespace moraine
