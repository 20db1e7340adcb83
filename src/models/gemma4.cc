#include <fmt/core.h>

#include <cmath>
#include <map>

#include "base/json.h"
#include "layers/linear.h"
#include "models/text_side.h"

// Gemma 4 has a norm before and after each part of a layer. Most layers have a window; the others have wider
// heads and a rope of their own. Its MoE models have experts beside each MLP. Its small ones give each layer
// an embedding of the token, and their last layers read the caches of earlier ones.
namespace moraine::families {
namespace {

constexpr op::GatedActivation kGeglu{op::GatedActivation::Function::gelu_tanh};

// transformers makes the last layer a full one, whatever the config says.
bool is_local_layer(const Config& config, int layer) {
  const bool slides =
      config.has("layer_types") ? has_layer_type(config, layer, "sliding_attention") : layer % 6 != 5;
  return slides && layer + 1 < config.size("num_hidden_layers");
}

Config gemma_rope(const Config& config, bool is_local) {
  if (config.has("rope_scaling")) {
    config.reject("rope_scaling",
                  "has no effect; this family has a rope for each kind of layer in rope_parameters");
  }
  if (const auto ropes = config.find<Config>("rope_parameters")) {
    return with_rope(config, ropes->get<Config>(is_local ? "sliding_attention" : "full_attention").json());
  }
  return with_rope(
      config,
      is_local ? Json{{"rope_theta", 1e4}}
               : Json{{"rope_type", "proportional"}, {"partial_rotary_factor", 0.25}, {"rope_theta", 1e6}});
}

// The config with what differs in one layer: transformers lists that, and Google's configs have keys for the
// full layers.
Config layer_config(const Config& config, int layer) {
  Json own = config.json();
  if (const auto listed = config.find<Config>("per_layer_config")) {
    for (const std::string& key : listed->keys()) {
      if (key != fmt::format("{:0{}}", layer, key.size())) continue;
      const auto changes = listed->get<Config>(key);
      for (const std::string& name : changes.keys()) {
        if (name != "head_dim" && name != "num_key_value_heads") {
          changes.reject(name, "cannot differ by layer");
        }
      }
      own.update(changes.json());
    }
  } else if (!is_local_layer(config, layer)) {
    own["head_dim"] = config.size("global_head_dim", 512);
    if (config.get("attention_k_eq_v", false) && config.has("num_global_key_value_heads")) {
      own["num_key_value_heads"] = config.size("num_global_key_value_heads");
    }
  }
  return config.with(std::move(own));
}

class GemmaDecoder {
 public:
  GemmaDecoder(const TextSide& model, int default_per_layer_width)
      : model_(model),
        config_(model.text),
        graph_(model.body.graph),
        norms_(NormSpec::rms(config_)),
        width_(config_.size("hidden_size")),
        num_layers_(config_.size("num_hidden_layers")),
        per_layer_width_(
            config_.get("hidden_size_per_layer_input",
                        config_.is_null("hidden_size_per_layer_input") ? 0 : default_per_layer_width)) {
    config_.require("hidden_activation", "gelu_pytorch_tanh");
    if (config_.get("num_kv_shared_layers", 0) < 0) {
      config_.reject("num_kv_shared_layers", "must be 0 or more");
    }
    if (config_.get<std::string>("use_bidirectional_attention", "") == "all") {
      config_.reject("use_bidirectional_attention",
                     R"(is "all", which makes an encoder that generates no text)");
    }
  }

  Outputs build() {
    Vocabulary vocabulary = model_.vocabulary(/*is_tied_by_default=*/true);
    Value hidden = graph_.scale(vocabulary.embed(), std::sqrt(width_));
    if (per_layer_width_ != 0) per_layer_inputs_ = per_layer_inputs(hidden);
    for (int i = 0; i < num_layers_; ++i) hidden = add_layer(model_.body / "layers" / i, hidden);
    Value logits = vocabulary.logits(norm(model_.body / "norm", hidden, norms_));
    if (const auto cap = config_.find<double>("final_logit_softcapping")) {
      if (*cap <= 0) config_.reject("final_logit_softcapping", "must be above 0");
      logits = graph_.apply(
          op::Squash{op::Squash::Function::tanh, static_cast<float>(1 / *cap), static_cast<float>(*cap)},
          logits);
    }
    return {.logits = logits, .max_positions = max_positions(gemma_rope(config_, /*is_local=*/false))};
  }

 private:
  // What the local layers share, or the others.
  struct LayerKind {
    int head_dim = 0;
    int num_kv_heads = 0;
    Value angles{};
    std::optional<CacheId> last_cache;
  };

  bool shares_cache(const Scope& layer) const {
    return num_layers_ - *layer.layer <= config_.get("num_kv_shared_layers", 0);
  }

  Value add_layer(const Scope& layer, Value hidden) {
    const auto add = [&](std::string_view name, Value update) {
      hidden = graph_.apply(op::Add{}, hidden, norm(layer / name, update, norms_));
    };
    add("post_attention_layernorm", attend(layer, norm(layer / "input_layernorm", hidden, norms_)));
    add("post_feedforward_layernorm", feed_forward(layer, hidden));
    if (per_layer_inputs_) {
      const Value gates =
          linear(layer, hidden, MatrixRole::gate, {{"per_layer_input_gate", per_layer_width_}});
      const Value own =
          graph_.pick(*per_layer_inputs_, {Range{*layer.layer, *layer.layer + 1} * per_layer_width_});
      add("post_per_layer_input_norm", linear(layer, graph_.apply(kGeglu, graph_.concat({gates, own})),
                                              MatrixRole::gate, {{"per_layer_projection", width_}}));
    }
    return graph_.apply(op::ScaleColumns{layer.weights.vector(layer.name("layer_scalar"), 1)}, hidden);
  }

  Value attend(const Scope& layer, Value x) {
    const bool is_local = is_local_layer(config_, *layer.layer);
    AttentionSpec heads(layer_config(config_, *layer.layer), 256);
    heads.scale = 1;
    heads.head_norm = norms_;
    heads.value_norm_epsilon = norms_.epsilon;
    heads.values_are_keys = !is_local && config_.get("attention_k_eq_v", false);
    if (is_local) heads.window = config_.size("sliding_window", 512);
    if (!kinds_.contains(is_local)) {
      kinds_[is_local] = {heads.head_dim, heads.num_kv_heads,
                          add_angles(graph_, rope_angles(gemma_rope(config_, is_local), heads.head_dim))};
    }
    LayerKind& kind = kinds_[is_local];
    if (heads.head_dim != kind.head_dim || heads.num_kv_heads != kind.num_kv_heads) {
      config_.reject("per_layer_config", "must give all layers of one type the same heads");
    }
    if (shares_cache(layer)) {
      if (!kind.last_cache) {
        config_.reject("num_kv_shared_layers", "leaves a layer no cache of its type to share");
      }
      return attention_over(*kind.last_cache, layer / "self_attn", x, kind.angles, heads);
    }
    const Value output = attention(layer / "self_attn", x, kind.angles, heads);
    kind.last_cache = graph_.last_cache();
    return output;
  }

  Value feed_forward(const Scope& layer, Value hidden) {
    const int size = config_.size("intermediate_size") *
                     (shares_cache(layer) && config_.get("use_double_wide_mlp", false) ? 2 : 1);
    const Value dense =
        mlp(layer / "mlp", norm(layer / "pre_feedforward_layernorm", hidden, norms_), size, false, kGeglu);
    if (!config_.get("enable_moe_block", false)) return dense;

    MoeSpec experts(config_, "moe_intermediate_size", "top_k_experts");
    experts.activation = kGeglu;
    experts.router = "router.proj";
    experts.route.expert_scales =
        layer.weights.vector(layer.name("router.per_expert_scale"), experts.num_experts);
    const Norm router_norm{.gain = layer.weights.vector(layer.name("router.scale"), width_),
                           .epsilon = norms_.epsilon};
    const Value routes = routes_by_score(
        layer, graph_.scale(graph_.apply(op::GroupNorm{router_norm, width_}, hidden), 1 / std::sqrt(width_)),
        experts);
    const Value routed =
        moe(layer, norm(layer / "pre_feedforward_layernorm_2", hidden, norms_), routes, experts);
    const Value normed = norm(layer / "post_feedforward_layernorm_1", dense, norms_);
    return graph_.apply(op::Add{}, normed, norm(layer / "post_feedforward_layernorm_2", routed, norms_));
  }

  // Those of all layers, side by side.
  Value per_layer_inputs(Value embeddings) {
    const Scope& body = model_.body;
    const int total =
        num_layers_ * config_.size("hidden_size_per_layer_input", per_layer_width_, (1 << 24) / num_layers_);
    const int num_rows = config_.size("vocab_size_per_layer_input", 262'144);
    if (num_rows < config_.size("vocab_size")) {
      config_.reject("vocab_size_per_layer_input", "must be vocab_size or more");
    }
    const Value looked_up = graph_.scale(embedding(body / "embed_tokens_per_layer", num_rows, total),
                                         std::sqrt(per_layer_width_));
    const Value projected = graph_.scale(
        column_parallel_linear(body, embeddings, MatrixRole::gate, {"per_layer_model_projection", total}),
        1 / std::sqrt(width_));
    const Value normed = group_norm(body / "per_layer_projection_norm", projected, per_layer_width_, norms_);
    return graph_.scale(graph_.apply(op::Add{}, normed, looked_up), std::sqrt(0.5F));
  }

  const TextSide& model_;
  const Config& config_;
  GraphBuilder& graph_;
  NormSpec norms_;
  int width_;
  int num_layers_;
  int per_layer_width_;
  std::optional<Value> per_layer_inputs_;
  std::map<bool, LayerKind> kinds_;  // by whether they are local
};

}  // namespace

Outputs gemma4(const Scope& root, const Config& config) {
  return GemmaDecoder(TextSide(root, config, {"vision_tower", "embed_vision", "audio_tower", "embed_audio"}),
                      256)
      .build();
}

Outputs gemma4_unified(const Scope& root, const Config& config) {
  return GemmaDecoder(TextSide(root, config, {"vision_embedder", "embed_vision", "embed_audio"}), 0).build();
}

}  // namespace moraine::families
