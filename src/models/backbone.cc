#include "models/backbone.h"

#include "layers/linear.h"
#include "layers/rope.h"
#include "layers/vocabulary.h"

namespace moraine::families {

Backbone decoder_backbone(const Scope& root, const Config& config,
                          const std::function<Value(const Scope& body, Value embeddings)>& layers) {
  config.require("hidden_act", "silu");
  config.require("is_causal", true);
  config.require("use_bidirectional_attention", false);
  const Scope body = root.stored_as({"model.layers", "layers"}) == "layers" ? root : root / "model";
  root.weights.skip("lm_head.");
  const Value embeddings =
      embedding(body / "embed_tokens", config.size("vocab_size"), config.size("hidden_size"));
  return {.hidden = layers(body, embeddings),
          .max_positions = max_positions(config),
          .classifier =
              [root](Value pooled, int num_labels) {
                return linear(root, pooled, MatrixRole::pooler,
                              {{"score", num_labels, root.contains("score.bias")}});
              },
          .classifier_prefixes = {"score."}};
}

}  // namespace moraine::families
