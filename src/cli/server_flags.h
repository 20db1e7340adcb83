#pragma once

#include "cli/command_line.h"
#include "server/options.h"

namespace moraine::cli {

void add_server_flags(CommandLine& line, ServerOptions& options);

// Unless --api-key has given some. Throws a UsageError for a variable that is set, but to no key.
void take_key_from_environment(ServerOptions& options);

}  // namespace moraine::cli
