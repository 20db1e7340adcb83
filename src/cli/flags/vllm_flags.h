#pragma once

#include "cli/parsing/command_line.h"

namespace moraine::cli {

// Declares the flags of vLLM that do nothing here, so that a pasted command starts or says why it cannot.
// Those that ask for a missing feature are refused, and only the harmless ones are ignored.
// Those of the server must be declared first.
void add_vllm_flags(CommandLine& line);

}  // namespace moraine::cli
