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

}  // namespace moraine::families
