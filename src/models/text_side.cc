#include "models/text_side.h"

namespace moraine::families {
namespace {

// save_pretrained calls the layers of Kimi-K2.5 "blocks".
Scope body_of_text(const Scope& root, const Config& config) {
  const std::string_view layers =
      root.stored_as({config.has("text_config") ? "model.language_model.layers" : "model.layers",
                      "language_model.model.layers", "language_model.model.blocks",
                      "model.language_model.layers", "model.layers"});
  return root / layers.substr(0, layers.rfind('.'));
}

}  // namespace

TextSide::TextSide(const Scope& root, const Config& config, std::initializer_list<std::string_view> encoders)
    : text(config.get("text_config", config)),
      body(body_of_text(root, config)),
      config_(config),
      top_(root.contains("language_model.lm_head.weight") ? root / "language_model" : root) {
  for (const std::string_view encoder : encoders) {
    for (const Scope& place : {root, root / "model"}) root.weights.skip((place / encoder).name(""));
  }
}

Vocabulary TextSide::vocabulary(bool is_tied_by_default) const {
  // It is the outer config that ties, but some checkpoints say so in the inner one alone.
  const bool is_tied =
      config_.get("tie_word_embeddings", is_tied_by_default) ||
      (text.get("tie_word_embeddings", false) && top_.weights.lacks(top_.name("lm_head.weight")));
  return {top_, body, text, is_tied};
}

}  // namespace moraine::families
