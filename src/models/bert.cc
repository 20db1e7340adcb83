#include "layers/pooler.h"
#include "layers/text_encoder.h"
#include "models/backbone.h"

namespace moraine::families {

Backbone bert(const Scope& root, const Config& config) {
  const TextEncoderSpec spec(config);
  const Scope body = root.stored_as({"embeddings", "bert"}) == "bert" ? root / "bert" : root;
  root.weights.skip("cls.");  // the heads of pre-training
  return {.hidden = text_encoder(body, spec),
          .max_positions = spec.max_positions(),
          .num_token_types = spec.num_token_types,
          .classifier =
              [root, body](Value pooled, int num_labels) {
                return tanh_classifier(body / "pooler.dense", root / "classifier", pooled, num_labels);
              },
          .classifier_prefixes = {body.name("pooler."), "classifier."}};
}

}  // namespace moraine::families
