#pragma once

#include "cli/command_line.h"
#include "platform/options.h"

namespace moraine::cli {

void add_eplb_flags(CommandLine& line, EplbOptions& options);

}  // namespace moraine::cli
