#pragma once

#include "cli/parsing/command_line.h"
#include "engine/options.h"

namespace moraine::cli {

// Declares --additional-config, which holds vllm-ascend's settings.
void add_ascend_flags(CommandLine& line, EngineOptions& options);

}  // namespace moraine::cli
