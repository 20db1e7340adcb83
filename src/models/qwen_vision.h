#pragma once

#include "models/families.h"

namespace moraine::families {

// A Qwen checkpoint that may have a vision encoder, taken apart.
class QwenVision {
 public:
  QwenVision(const Scope& root, const Config& config, bool has_deepstack);

  Vocabulary vocabulary() const;

  // An image's row has its embedding, then a deepstack feature to add after each of the first layers.
  Value with_image_embeddings(GraphBuilder& graph, Value embeddings) const;
  Value with_deepstack_feature(Value update, int layer) const;

  // Adds the encoder to what the language model gives.
  Outputs finish(Outputs outputs) const;

  const Config text;  // of the language model
  const Scope body;   // where its embedding, layers and last norm are

 private:
  InputId image_embeds(GraphBuilder& graph) const;

  Scope root_;
  Config config_;
  bool has_deepstack_;
  bool has_encoder_;
  int num_deepstack_features_;
};

}  // namespace moraine::families
