#include "layers/delta_attention.h"
#include "layers/draft_head.h"
#include "layers/linear.h"
#include "models/qwen_vision.h"

// Most of Qwen3.5's layers have linear attention. The others have Qwen3's, with a gate on its outputs.
namespace moraine::families {
namespace {

using HybridMlp = std::function<Value(const Scope& scope, Value x)>;

struct Hybrid {
  NormSpec norm;
  AttentionSpec heads;
  op::RopeAngles rope;
  HybridMlp feed_forward;
};

Hybrid read_hybrid(const Config& config, HybridMlp feed_forward) {
  if (!config.get("attn_output_gate", true)) config.reject("attn_output_gate", "must be true in this family");
  const NormSpec norm{NormSpec::rms(config).epsilon, NormSpec::Kind::rms_from_one};
  AttentionSpec heads(config, 256);
  heads.head_norm = norm;
  heads.has_output_gate = true;
  return {norm, heads, on_three_axes(partial_rope_angles(config, heads.head_dim, 0.25), config, {11, 11, 10}),
          std::move(feed_forward)};
}

bool is_linear_layer(const Config& config, int layer) {
  if (config.has("layer_types")) return has_layer_type(config, layer, "linear_attention");
  return (layer + 1) % config.size("full_attention_interval", 4) != 0;
}

// `root` has the graph of the draft head.
Outputs mtp_head(const Scope& root, const QwenVision& model, const Vocabulary& target, const Hybrid& hybrid) {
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

Outputs hybrid_decoder(const QwenVision& model, HybridMlp feed_forward) {
  const Config& config = model.text;
  GraphBuilder& graph = model.body.graph;
  const Hybrid hybrid = read_hybrid(config, std::move(feed_forward));
  const DeltaAttentionSpec linear_heads(config, hybrid.norm.epsilon);

  Vocabulary vocabulary = model.vocabulary();
  const Value angles = add_angles(graph, hybrid.rope);
  ResidualStream hidden(model.with_image_embeddings(graph, vocabulary.embed()), hybrid.norm);
  for (int i = 0; i < config.size("num_hidden_layers"); ++i) {
    const Scope layer = model.body / "layers" / i;
    const Value x = hidden.norm(layer / "input_layernorm");
    hidden += is_linear_layer(config, i) ? delta_attention(layer / "linear_attn", x, linear_heads)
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
  const int size = model.text.size("intermediate_size");
  return hybrid_decoder(model, [size](const Scope& scope, Value x) { return mlp(scope, x, size); });
}

Outputs qwen3_5_moe(const Scope& root, const Config& config) {
  const QwenVision model(root, config, /*has_deepstack=*/false);
  const MoeSpec experts(model.text, "moe_intermediate_size");
  const int shared_size = model.text.size("shared_expert_intermediate_size");
  return hybrid_decoder(model, [=](const Scope& scope, Value x) {
    const Value routed = moe(scope, x, experts);
    const Value gate = linear(scope, x, MatrixRole::gate, {{"shared_expert_gate", 1}});
    const Value shared = mlp(scope / "shared_expert", x, shared_size);
    return scope.graph.apply(op::Add{}, routed, scope.graph.apply(op::SigmoidMul{}, shared, gate));
  });
}

}  // namespace moraine::families
