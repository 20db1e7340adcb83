#pragma once

#include "api/media/options.h"
#include "cli/parsing/command_line.h"

namespace moraine::cli {

void add_media_flags(CommandLine& line, MediaOptions& options);

}  // namespace moraine::cli
