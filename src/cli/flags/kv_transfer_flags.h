#pragma once

#include "cli/parsing/command_line.h"
#include "transfer/options.h"

namespace moraine::cli {

void add_kv_transfer_flags(CommandLine& line, transfer::Options& options);

}  // namespace moraine::cli
