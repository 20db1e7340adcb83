#pragma once

#include "cli/flags/flags.h"
#include "cli/parsing/command_line.h"
#include "server/options.h"

namespace moraine::cli {

inline constexpr const char* kKeyVariable = "VLLM_API_KEY";

// Those of the section "Server", which several models have in common.
void add_server_flags(CommandLine& line, ServerOptions& options);

// Unless --api-key has given some. Throws a UsageError for a variable that is set, but to no key.
void take_key_from_environment(ServerOptions& options);

// Throws a UsageError if the name of a model is one of the keys.
void require_no_key(const std::string& name, const ServerOptions& options);

// What `moraine serve` has for a model beyond `flags`.
void add_flags_of_a_served_model(CommandLine& line, ServingFlags& flags);

// Of one among several models, once they are parsed.
struct RoutedFlags {
  explicit RoutedFlags(const CommandLine::Words& words);

  CommandLine line;
  ServingFlags serving{line};
  std::vector<std::string> ignored;
};

}  // namespace moraine::cli
