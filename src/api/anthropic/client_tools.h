#pragma once

#include <span>
#include <string_view>

#include "api/translation/signature.h"

// The tools that Anthropic defines and the client runs. Their types end with a date.
namespace moraine::anthropic {

// Null for a type that is none of these.
const ClientTool* find_client_tool(std::string_view type);

// Empty for a type that is no set of tools.
std::span<const ClientTool> members_of_toolset(std::string_view type);

}  // namespace moraine::anthropic
