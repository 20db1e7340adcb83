#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "cli/plan/layout_fit.h"
#include "cli/plan/rank_memory.h"
#include "engine/options.h"

namespace moraine::cli {

// The fullest rank's load over the mean, on average over the layers.
struct Imbalance {
  double plain = 0;
  double balanced = 0;
  Json placements = Json::object();  // by layer and rank
};

// What a deployment will do.
struct Forecast {
  std::string model;
  EngineOptions options;
  StepRules rules;
  std::optional<RankMemory> memory;
  std::optional<LayoutFit> fit;
  std::vector<int> tokens;  // the steps to show
  std::optional<Imbalance> imbalance;

  int num_nodes() const {
    return ceil_div(options.parallel.world_size(), rules.ranks_per_node.value_or(kMaxRanks));
  }
};

Json forecast_json(const Forecast& plan);
std::string forecast_text(const Forecast& plan);

}  // namespace moraine::cli
