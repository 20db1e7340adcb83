#pragma once

#include "cli/parsing/command_line.h"
#include "device/options.h"

namespace moraine::cli {

void add_host_expert_flags(CommandLine& line, DeviceOptions& device);

}  // namespace moraine::cli
