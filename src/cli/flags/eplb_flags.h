#pragma once

#include <string_view>

#include "base/json_fwd.h"
#include "cli/parsing/command_line.h"
#include "platform/options.h"

namespace moraine::cli {

void add_eplb_flags(CommandLine& line, EplbOptions& options);

// vllm-ascend's names for the same, in --additional-config. False for any other key.
bool read_ascend_eplb_key(std::string_view path, const Json& value, EplbOptions& options);

}  // namespace moraine::cli
