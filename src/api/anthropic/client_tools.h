#pragma once

#include <span>
#include <string_view>

// The tools that Anthropic defines and the client runs. Their types end with a date.
namespace moraine::anthropic {

struct ClientTool {
  std::string_view name;
  std::string_view description;
  std::string_view signature;  // see parameters_of_signature()
  bool is_on_by_default = true;
};

// Null for a type that is none of these.
const ClientTool* find_client_tool(std::string_view type);

// Empty for a type that is no set of tools.
std::span<const ClientTool> members_of_toolset(std::string_view type);

}  // namespace moraine::anthropic
