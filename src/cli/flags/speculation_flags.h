#pragma once

#include "cli/parsing/command_line.h"
#include "engine/options.h"

namespace moraine::cli {

void add_speculation_flags(CommandLine& line, EngineOptions& options);

}  // namespace moraine::cli
