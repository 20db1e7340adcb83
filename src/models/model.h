#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/recipes/recipe.h"
#include "checkpoint/weights.h"
#include "graph/graph.h"
#include "layers/shard.h"

namespace moraine {

struct Model {
  std::string family;
  Graph graph;  // from tokens to logits, as the family wrote it
  int vocab_size = 0;
  int max_positions = 0;
  int64_t num_parameters = 0;  // of its matrices

  // With the weights. If there are any, the graph has stand-ins and cannot run.
  std::vector<std::string> problems;

  // Throws an Error that lists them, if there are any.
  void require_no_problems(const std::string& name) const;
};

struct ModelOptions {
  Shard shard;
};

// Reads no weight but a few rows. Throws an Error for a config that describes no model that we know, and for
// a layout that the model cannot be cut into.
Model build_model(const Config& config, Weights& weights, const Recipe& recipe = as_stored,
                  const ModelOptions& options = {});

}  // namespace moraine
