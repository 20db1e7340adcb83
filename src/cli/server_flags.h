#pragma once

#include "cli/command_line.h"
#include "server/options.h"

namespace moraine::cli {

void add_server_flags(CommandLine& line, ServerOptions& options);

}  // namespace moraine::cli
