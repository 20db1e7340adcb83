#include "layers/delta_attention.h"
#include "layers/hyper_connections.h"
#include "layers/latent_attention.h"
#include "models/deepseek_decoder.h"
#include "models/text_side.h"

// GLM-5.3-Flash has linear attention in most layers, and in the others GLM-5's, without a rope and with
// pooled index keys. Hyper-connections join them. Its draft head has one plain residual stream.
namespace moraine::families {
namespace {

bool is_kda_layer(const Config& config, int layer) {
  if (!config.has("layer_types")) return layer % 4 != 3;
  return type_of_layer(config, "layer_types", layer,
                       {"linear_attention", "indexed_attention", "deepseek_sparse_attention",
                        "full_attention"}) == "linear_attention";
}

DeepseekLayers pooled_sparse_layers(const Config& config) {
  const NormSpec norm = NormSpec::rms(config, 1e-5);
  LatentAttentionSpec heads(config, /*is_rotary=*/false);
  heads.norm_epsilon = norm.epsilon;
  IndexerSpec indexer = IndexerSpec::of_deepseek(config, 32, 2048);
  indexer.pool(config, "index_topk", config.size("index_kpool", 16, kMaxCompressRatio));
  indexer.select.with_tail = config.get("index_kpool_always_select_tail", true);
  MoeSpec experts = sigmoid_experts(config, 1, 1, 2.5);
  experts.activation = clamped_swiglu(config, 10);
  return {.attention =
              [heads, indexers = LightningIndexers(config, indexer, /*has_pools=*/true)](
                  const Scope& scope, Value x, std::optional<Value> angles) mutable {
                return sparse_latent_attention(scope, x, angles, heads, indexers);
              },
          .experts = experts,
          .num_dense_layers = config.get("first_k_dense_replace", 3),
          .norm = norm};
}

}  // namespace

Outputs glm5_next(const Scope& root, const Config& outer) {
  const TextSide model(root, outer, {"visual"});
  const Config& config = model.text;
  for (const char* key : {"mhc", "mla_use_nope", "index_kpool_compress"}) {
    config.require(key, true);
  }
  const DeepseekLayers layers = pooled_sparse_layers(config);
  const auto linear_heads = DeltaAttentionSpec::of_glm(config, layers.norm.epsilon);

  Vocabulary vocabulary = model.vocabulary(/*is_tied_by_default=*/false);
  HyperConnections hidden(root.graph, vocabulary.embed(), config, layers.norm.epsilon);
  for (int i = 0; i < config.size("num_hidden_layers"); ++i) {
    const Scope layer = model.body / "layers" / i;
    const Value x = norm(layer / "input_layernorm", hidden.read(layer, "attn"), layers.norm);
    hidden += is_kda_layer(config, i) ? kimi_delta_attention(layer / "self_attn", x, linear_heads)
                                      : layers.attention(layer / "self_attn", x, std::nullopt);
    hidden += layers.feed_forward(
        layer, norm(layer / "post_attention_layernorm", hidden.read(layer, "ffn"), layers.norm), config);
  }
  return layers.with_draft_head(norm(model.body / "norm", hidden.mean(), layers.norm), vocabulary, model.body,
                                config);
}

}  // namespace moraine::families
