#pragma once

#include <functional>

#include "checkpoint/config.h"
#include "layers/scope.h"

// Families that embed or classify build their graphs up to the last hidden states. pooling_model.cc has the
// table of them.
namespace moraine::families {

struct Backbone {
  Value hidden;
  int max_positions = 0;
  int num_token_types = 1;

  // From a pooled state to a logit for each label.
  std::function<Value(Value pooled, int num_labels)> classifier;
  std::vector<std::string> classifier_prefixes;  // of its tensors
};

Backbone bert(const Scope& root, const Config& config);
Backbone roberta(const Scope& root, const Config& config);
Backbone llama_backbone(const Scope& root, const Config& config);
Backbone qwen2_backbone(const Scope& root, const Config& config);
Backbone qwen3_backbone(const Scope& root, const Config& config);

// Of a decoder without its head, which may be saved with "model." in its names or without. `layers` leads
// from the embeddings to the last norm.
Backbone decoder_backbone(const Scope& root, const Config& config,
                          const std::function<Value(const Scope& body, Value embeddings)>& layers);

}  // namespace moraine::families
