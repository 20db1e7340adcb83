#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/pooling_config.h"
#include "checkpoint/recipes/recipe.h"
#include "checkpoint/weights.h"
#include "device/weight_files.h"
#include "graph/passes.h"
#include "layers/shard.h"
#include "platform/model_shape.h"

namespace moraine {

// From pixel values and their positions to image embeddings.
struct VisionEncoder {
  Graph graph;
  int merge_size = 1;  // a token stands for a square of patches with this side

  int patches_per_token() const { return merge_size * merge_size; }
  int patch_values() const { return graph.inputs[graph.find_input(ports::kPixelValues)].width; }
  int row_width() const { return graph.type(graph.results[0].value).width; }
};

inline constexpr int kMaxLayers = 1024;

// Where a Model is a part of one.
struct PipelineStage {
  std::vector<int> first_layers;  // of all stages
  Range layers;
  bool reads_images = false;

  // Of the whole, as all stages must agree on the cache.
  std::set<Retention> retentions;
  bool is_fp32 = false;
};

struct Model {
  std::string family;
  Graph graph;  // from tokens to logits, or to what is pooled

  // If it was asked for. `graph` then gives its hidden states h too, for every token.
  // The draft takes h[i] as its input and t[i + 1] as its token, at position i. It gives the logits of t[i +
  // 2], and the hidden states for a further draft. It borrows from `graph`.
  std::optional<Graph> draft;

  std::optional<VisionEncoder> encoder;  // if the checkpoint reads images, and that is wanted

  std::optional<PipelineStage> stage;

  WeightSource source;                 // with --weight-cache-dir
  std::optional<Element> activations;  // their type, on a device whose are narrow

  ModelShape shape;
  int vocab_size = 0;
  int max_positions = 0;
  int64_t num_parameters = 0;                      // of its matrices, without the draft's
  std::vector<std::string> draft_tensor_prefixes;  // whether or not those are used

  std::optional<PoolingConfig> pooling;  // if it embeds or scores
  int num_token_types = 1;
  bool takes_whole_prompts = false;  // each in one step, and none from the prefix cache

  // With the weights. If there are any, the graph has stand-ins and cannot run.
  std::vector<std::string> problems;

  bool generates() const { return !pooling || pooling->scores_by_logits(); }
  bool has_cache() const { return !retentions().empty(); }
  const Result& output() const { return graph.results.front(); }

  std::set<Retention> retentions() const;  // of its cache groups
  bool is_fp32() const;                    // in all its matrices

  // Without --max-model-len.
  int usual_length() const;

  std::vector<const Graph*> graphs() const;
  void for_each_graph(const std::function<void(Graph&)>& pass);

  // Throws an Error that lists them, if there are any.
  void require_no_problems(const std::string& name) const;
};

struct BuildOptions {
  Shard shard;
  bool with_draft = false;
  bool with_encoder = true;
  Lowering lowering;
  std::optional<PoolingConfig> pooling;
};

// Reads no weight but a few rows. Throws an Error for a config that describes no model that we know, for a
// layout that the model cannot be cut into, and for a draft head that it does not have.
Model build_model(const Config& config, Weights& weights, const Recipe& recipe = as_stored,
                  const BuildOptions& options = {});

}  // namespace moraine
