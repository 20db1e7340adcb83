#pragma once

#include <cstdint>
#include <optional>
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

  // If it was asked for. `graph` then has a second result, its hidden state h after the last norm, for every
  // token. The draft takes h[i] as its input and t[i + 1] as its token, at position i. Its results are the
  // logits of t[i + 2] and the input for a further draft. It borrows from `graph`: see
  // Program::load_beside().
  std::optional<Graph> draft;

  int vocab_size = 0;
  int max_positions = 0;
  int64_t num_parameters = 0;                      // of its matrices, without the draft's
  std::vector<std::string> draft_tensor_prefixes;  // whether or not those are used

  // With the weights. If there are any, the graph has stand-ins and cannot run.
  std::vector<std::string> problems;

  // If the checkpoint reads pictures, and that is wanted. PictureEncoder runs it.
  std::optional<Graph> encoder;
  int picture_row_width = 0;   // for each token: its embedding, then its deepstack features
  int picture_merge_size = 0;  // a token stands for a square of patches with this side

  // Throws an Error that lists them, if there are any.
  void require_no_problems(const std::string& name) const;
};

struct ModelOptions {
  Shard shard;
  bool with_draft = false;
  bool with_encoder = true;
};

// Reads no weight but a few rows. Throws an Error for a config that describes no model that we know, for a
// layout that the model cannot be cut into, and for a draft head that it does not have.
Model build_model(const Config& config, Weights& weights, const Recipe& recipe = as_stored,
                  const ModelOptions& options = {});

}  // namespace moraine
