#pragma once

#include "checkpoint/lora/module.h"
#include "cli/parsing/command_line.h"

namespace moraine::cli {

void add_lora_flags(CommandLine& line, std::vector<LoraModule>& modules);

}  // namespace moraine::cli
