#pragma once

#include "checkpoint/pooling_config.h"
#include "cli/parsing/command_line.h"

namespace moraine::cli {

// --runner, --convert, --task and --pooler-config
void add_pooling_flags(CommandLine& line, PoolingOptions& options);

}  // namespace moraine::cli
