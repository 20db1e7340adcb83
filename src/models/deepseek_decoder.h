#pragma once

#include <functional>

#include "models/families.h"

// What DeepSeek's families share, and those that were built on them: a few dense layers, then shared experts
// beside the routed ones, and a draft head that is stored as one more layer.
namespace moraine::families {

struct DeepseekLayers {
  std::optional<op::RopeAngles> rope;
  std::function<Value(const Scope& scope, Value x, std::optional<Value> angles)> attention;
  MoeSpec experts;
  int num_dense_layers = 0;  // unless the config has mlp_layer_types
  NormSpec norm;

  Value feed_forward(const Scope& layer, Value x, const Config& config) const;

  // Adds the draft head to what a decoder in `body` gives.
  Outputs with_draft_head(Value normed, Vocabulary vocabulary, const Scope& body, const Config& config) const;

  Outputs decoder(Vocabulary vocabulary, const Scope& body, const Config& config) const;
};

// DeepSeek-V3's routing, with a shared expert. The defaults are the family's.
MoeSpec sigmoid_experts(const Config& config, int default_groups, int default_top_groups,
                        double default_scale);

}  // namespace moraine::families
