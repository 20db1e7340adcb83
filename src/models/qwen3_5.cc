#include "layers/draft_head.h"
#include "models/qwen_hybrid.h"

// Qwen3.5 reads images. Qwen3-Next came before it, reads none, and fuses the projections of linear attention.
namespace moraine::families {
namespace {

// `root` has the graph of the draft head.
Outputs mtp_head(const Scope& root, const QwenVision& model, const Vocabulary& target,
                 const QwenHybrid& hybrid) {
  const Scope head = mtp_scope(root, model.text);
  const Scope layer = head / "layers" / 0;
  Vocabulary vocabulary(target, head);
  const Value angles = add_angles(root.graph, hybrid.rope);
  const Value embeddings = model.with_image_embeddings(root.graph, vocabulary.embed());
  ResidualStream hidden(
      draft_input(root, head, embeddings, hybrid.norm, {"pre_fc_norm_embedding", "pre_fc_norm_hidden", "fc"}),
      hybrid.norm);
  hidden += attention(layer / "self_attn", hidden.norm(layer / "input_layernorm"), angles, hybrid.heads);
  hidden += hybrid.feed_forward(layer / "mlp", hidden.norm(layer / "post_attention_layernorm"));
  const Value normed = hidden.norm(head / "norm");
  return {vocabulary.logits(normed), normed};
}

Outputs hybrid_decoder(const QwenVision& model, const QwenHybrid& hybrid) {
  const Config& config = model.text;
  GraphBuilder& graph = model.body.graph;
  Vocabulary vocabulary = model.vocabulary();
  const Value angles = add_angles(graph, hybrid.rope);
  ResidualStream hidden(model.with_image_embeddings(graph, vocabulary.embed()), hybrid.norm);
  for (int i = 0; i < config.size("num_hidden_layers"); ++i) {
    const Scope layer = model.body / "layers" / i;
    const Value x = hidden.norm(layer / "input_layernorm");
    hidden += hybrid.is_linear(i) ? delta_attention(layer / "linear_attn", x, hybrid.linear_heads)
                                  : attention(layer / "self_attn", x, angles, hybrid.heads);
    hidden += hybrid.feed_forward(layer / "mlp", hidden.norm(layer / "post_attention_layernorm"));
  }
  const Value normed = hidden.norm(model.body / "norm");
  return model.finish(
      {.logits = vocabulary.logits(normed),
       .hidden = normed,
       .draft = [=](const Scope& draft_root) { return mtp_head(draft_root, model, vocabulary, hybrid); },
       .draft_tensor_prefixes = mtp_tensor_prefixes(config)});
}

}  // namespace

Outputs qwen3_5(const Scope& root, const Config& config) {
  const QwenVision model(root, config, /*has_deepstack=*/false);
  return hybrid_decoder(model, {model.text, QwenHybrid::mlps(model.text)});
}

Outputs qwen3_5_moe(const Scope& root, const Config& config) {
  const QwenVision model(root, config, /*has_deepstack=*/false);
  return hybrid_decoder(model, {model.text, QwenHybrid::experts(model.text, /*renormalize=*/true)});
}

Outputs qwen3_next(const Scope& root, const Config& config) {
  QwenHybrid hybrid(
      config, [config, experts = QwenHybrid::experts(config, config.get("norm_topk_prob", true))](
                  const Scope& scope, Value x) {
        // A draft head counts its layers from 0.
        const int layer = scope.layer.value() % config.size("num_hidden_layers");
        return has_experts(config, layer) ? experts(scope, x) : QwenHybrid::mlps(config)(scope, x);
      });
  hybrid.linear_heads.is_fused = true;
  return hybrid_decoder(QwenVision(root, config, /*has_deepstack=*/false), hybrid);
}

}  // namespace moraine::families
