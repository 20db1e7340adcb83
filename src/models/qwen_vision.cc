#include "models/qwen_vision.h"

#include "layers/vision_encoder.h"

namespace moraine::families {
namespace {

// transformers has moved both halves of such a model between releases, and keeps the names that it loaded.
Scope language_model_in(const Scope& root, const Config& config) {
  constexpr std::string_view kNested = "model.language_model.layers";
  constexpr std::string_view kPlain = "model.layers";
  const std::string_view layers =
      config.has("vision_config") ? root.stored_as({kNested, kPlain}) : root.stored_as({kPlain, kNested});
  return root / (layers == kNested ? "model.language_model" : "model");
}

// A checkpoint whose encoder has been taken out whole is a language model. One that lacks a part is damaged.
bool has_encoder(const Config& config, const Weights& weights) {
  return config.has("vision_config") &&
         !(weights.lacks_prefix("visual.") && weights.lacks_prefix("model.visual."));
}

}  // namespace

QwenVision::QwenVision(const Scope& root, const Config& config, bool has_deepstack)
    : text(config.get("text_config", config)),
      body(language_model_in(root, config)),
      root_(root),
      config_(config),
      has_deepstack_(has_deepstack),
      has_encoder_(has_encoder(config, root.weights)),
      num_deepstack_features_(
          has_encoder_ && has_deepstack ? num_deepstack_features(config.get<Config>("vision_config")) : 0) {}

// It is the outer config that ties, but some checkpoints say so in the inner one alone.
Vocabulary QwenVision::vocabulary() const {
  const bool is_tied = config_.get("tie_word_embeddings", false) ||
                       (text.get("tie_word_embeddings", false) && root_.weights.lacks("lm_head.weight"));
  return {root_, body, text, is_tied};
}

InputId QwenVision::image_embeds(GraphBuilder& graph) const {
  const int width = (1 + num_deepstack_features_) * text.size("hidden_size");
  return graph.declare_input({.name = ports::kImageEmbeds, .width = width, .is_optional = true});
}

Value QwenVision::with_image_embeddings(GraphBuilder& graph, Value embeddings) const {
  return graph.apply(op::MergeInput{image_embeds(graph)}, embeddings);
}

Value QwenVision::with_deepstack_feature(Value update, int layer) const {
  if (layer >= num_deepstack_features_) return update;
  GraphBuilder& graph = root_.graph;
  return graph.apply(op::MergeInput{image_embeds(graph), (layer + 1) * graph.width(update), /*adds=*/true},
                     update);
}

Outputs QwenVision::finish(Outputs outputs) const {
  const std::string place = root_.contains("visual.pos_embed.weight") ? "visual" : "model.visual";
  outputs.encoder_tensor_prefix = place + ".";
  if (!has_encoder_) return outputs;
  outputs.encoder = [*this, place](const Scope& root) {
    const EncoderSpec spec(config_.get<Config>("vision_config"), text.size("hidden_size"), has_deepstack_);
    return Encoder{vision_encoder(root / place, spec), spec.merge_size};
  };
  return outputs;
}

}  // namespace moraine::families
