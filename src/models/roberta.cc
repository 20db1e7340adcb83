#include "layers/pooler.h"
#include "layers/text_encoder.h"
#include "models/backbone.h"

// BERT, with positions that count on from the padding token, and a classifier that has a dense layer of its
// own. XLM-RoBERTa and CamemBERT differ only in their tokenizers.
namespace moraine::families {

Backbone roberta(const Scope& root, const Config& config) {
  const TextEncoderSpec spec(config, config.get("pad_token_id", 1));
  const Scope body = root.stored_as({"embeddings", "roberta"}) == "roberta" ? root / "roberta" : root;
  root.weights.skip("lm_head.");
  root.weights.skip(body.name("pooler."));
  return {.hidden = text_encoder(body, spec),
          .max_positions = spec.max_positions(),
          .num_token_types = spec.num_token_types,
          .classifier =
              [head = root / "classifier"](Value pooled, int num_labels) {
                return tanh_classifier(head / "dense", head / "out_proj", pooled, num_labels);
              },
          .classifier_prefixes = {"classifier."}};
}

}  // namespace moraine::families
