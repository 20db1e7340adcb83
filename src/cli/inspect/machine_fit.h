#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "engine/options.h"
#include "models/model.h"

namespace moraine::cli {

// Whether a model fits this machine's memory as it is now.
struct Fit {
  std::optional<bool> fits;  // unknown if the device is not here
  std::string reason;
  std::vector<std::string> ways_out;
};

// `model` is what the options make of the checkpoint. All ranks are taken to be on this machine.
Fit judge_fit(const Checkpoint& checkpoint, const Model& model, EngineOptions options);

}  // namespace moraine::cli
