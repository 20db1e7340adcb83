#pragma once

#include <vector>

#include "cli/parsing/command_line.h"
#include "server/options.h"
#include "server/router/routed_model.h"

// From the flags of several models to what a router needs to know of them.
namespace moraine::cli {

struct SeveralModels {
  std::vector<RoutedModel> models;
  MachineBudget budget;
};

// Their flags and names alone. Throws for a mistake, and says whose it is.
void check_flags_of_models(const std::vector<CommandLine::Words>& flags, const ServerOptions& options);

// Downloads them, and finds what else would keep one from loading, without reading weights.
SeveralModels survey_models(const std::vector<CommandLine::Words>& flags, const RouterOptions& options);

}  // namespace moraine::cli
