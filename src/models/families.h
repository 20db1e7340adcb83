#pragma once

#include <functional>
#include <optional>

#include "checkpoint/config.h"
#include "layers/attention.h"
#include "layers/mlp.h"
#include "layers/moe.h"
#include "layers/norm.h"
#include "layers/rope.h"
#include "layers/vocabulary.h"

// Each family builds its graph from tokens to logits. model.cc has the table of them.
namespace moraine::families {

struct Outputs {
  Value logits;

  // In a family with draft heads: what the logits are made from, and what builds a head in a graph of its
  // own.
  std::optional<Value> hidden;
  std::function<Outputs(const Scope& root)> draft;

  std::vector<std::string> draft_tensor_prefixes;  // unless heads are stored as layers after the last
};

// The language model of a checkpoint that may have a vision encoder too.
struct LanguageModel {
  Config config;
  Scope body;  // where its embedding, layers and last norm are
  bool is_tied = false;
  int num_deepstack_features = 0;
};

Outputs llama(const Scope& root, const Config& config);
Outputs qwen2(const Scope& root, const Config& config);
Outputs qwen3(const Scope& root, const Config& config);
Outputs qwen3_moe(const Scope& root, const Config& config);
Outputs mixtral(const Scope& root, const Config& config);
Outputs granite_moe(const Scope& root, const Config& config);
Outputs deepseek_v2(const Scope& root, const Config& config);
Outputs deepseek_v3(const Scope& root, const Config& config);
Outputs glm4_moe(const Scope& root, const Config& config);

Outputs qwen3_vl(const Scope& root, const LanguageModel& model);
Outputs qwen3_vl_moe(const Scope& root, const LanguageModel& model);
Outputs qwen3_5(const Scope& root, const LanguageModel& model);
Outputs qwen3_5_moe(const Scope& root, const LanguageModel& model);

}  // namespace moraine::families
