#include <fmt/core.h>

#include <map>

#include "base/json.h"
#include "layers/compressed_attention.h"
#include "layers/draft_head.h"
#include "layers/hyper_connections.h"
#include "models/families.h"

// DeepSeek-V4 attends to a short window and to a compressed past, between hyper-connections. Its first layers
// choose experts by the token's id. Where there are two names, the first is DeepSeek's and the second is
// transformers'.
namespace moraine::families {
namespace {

constexpr std::string_view kWindowOnly = "sliding_attention";
constexpr std::string_view kSparse = "compressed_sparse_attention";
constexpr std::string_view kHeavy = "heavily_compressed_attention";

std::string_view attention_type(const Config& config, int layer) {
  if (config.has("layer_types")) {
    return type_of_layer(config, "layer_types", layer, {kWindowOnly, kSparse, kHeavy});
  }
  if (!config.has("compress_ratios")) return layer >= 2 && layer % 2 == 1 ? kSparse : kHeavy;
  const std::map<int, std::string_view> types = {{0, kWindowOnly}, {4, kSparse}, {128, kHeavy}};
  const auto ratios = config.get<std::vector<int>>("compress_ratios");
  if (layer >= std::ssize(ratios) || !types.contains(ratios[layer])) {
    config.reject("compress_ratios", fmt::format("must have 0, 4 or 128 for layer {}", layer));
  }
  return types.at(ratios[layer]);
}

int compress_ratio_of(const Config& config, std::string_view type) {
  const int usual =
      config.get("compress_rates", config).size(type, type == kSparse ? 4 : 128, kMaxCompressRatio);
  return config.size(type == kSparse ? "compress_rate_csa" : "compress_rate_hca", usual, kMaxCompressRatio);
}

bool is_hash_layer(const Config& config, int layer) {
  if (!config.has("mlp_layer_types")) return layer < config.get("num_hash_layers", 3);
  return type_of_layer(config, "mlp_layer_types", layer, {"hash_moe", "moe"}) == "hash_moe";
}

// Only layers with a compressed past have the stretched rope, and it leaves the amplitude alone.
Config rope_config(const Config& config, bool is_compressed) {
  const auto given = config.find<Config>(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  if (given && given->has("main")) {
    return with_rope(config, given->get<Config>(is_compressed ? "compress" : "main").json());
  }
  Json rope = given && is_compressed ? given->json() : Json::object();
  rope["rope_theta"] =
      is_compressed ? config.get("compress_rope_theta", 160'000.0) : config.get("rope_theta", kUsualRopeBase);
  if (rope.value("rope_type", rope.value("type", Json())) == "yarn") rope.emplace("attention_factor", 1);
  return with_rope(config, rope);
}

MoeSpec v4_experts(const Config& config) {
  config.require("topk_method", "noaux_tc");
  MoeSpec experts(config, "moe_intermediate_size");
  if (config.get<std::string>("scoring_func", "") == "sigmoid") {
    experts.route.scoring = op::Route::Scoring::sigmoid;
  } else {
    config.require("scoring_func", "sqrtsoftplus");
    experts.route.scoring = op::Route::Scoring::sqrt_softplus;
  }
  experts.route.scale = config.get("routed_scaling_factor", 1.5);
  experts.activation = clamped_swiglu(config, 10);
  experts.add_shared_experts(config, 1);
  experts.shared_have_biases = config.get("mlp_bias", false);
  return experts;
}

// The layers of one graph, and the streams between them.
class V4Decoder {
 public:
  V4Decoder(GraphBuilder& graph, Value streams, const Config& config)
      : graph_(graph),
        config_(config),
        heads_(config),
        experts_(v4_experts(config)),
        hidden_(graph, streams, config, heads_.norm.epsilon) {}

  void add_layer(const Scope& layer, std::string_view type, bool is_hashed) {
    const Value x =
        norm(layer.either({"attn_norm", "input_layernorm"}), hidden_.read(layer, "attn"), heads_.norm);
    const auto [angles, compression] = positions_for(type);
    hidden_ += compressed_attention(layer.either({"attn", "self_attn"}), x, angles, heads_, compression);

    const Scope block = layer.either({"ffn", "mlp"});
    const Value y =
        norm(layer.either({"ffn_norm", "post_attention_layernorm"}), hidden_.read(layer, "ffn"), heads_.norm);
    experts_.ranking_bias = block.stored_as({"gate.bias", "gate.e_score_correction_bias"});
    // transformers builds one shared expert, whatever the config says.
    const Scope shared = block / "shared_experts";
    if (shared.weights.has_shape((shared / mlp_names(shared).down).name("weight"),
                                 {graph_.width(y), experts_.intermediate_size})) {
      experts_.shared_size = experts_.intermediate_size;
    }
    const Value routes = is_hashed ? routes_by_token(block, y, graph_.apply(op::TokenId{}), experts_,
                                                     config_.size("vocab_size"))
                                   : routes_by_score(block, y, experts_);
    hidden_ += moe(block, y, routes, experts_);
  }

  Outputs finish(const Scope& body, Vocabulary& vocabulary) {
    return {vocabulary.logits(norm(body / "norm", hidden_.read_for_head(body), heads_.norm)),
            hidden_.streams};
  }

 private:
  using Positions = std::pair<Value, std::optional<Compression>>;

  Positions positions_for(std::string_view type) {
    if (positions_.contains(type)) return positions_.at(type);
    const double rotary_part = config_.get(
        "partial_rotary_factor",
        config_.has("qk_rope_head_dim") ? 1.0 * config_.size("qk_rope_head_dim") / heads_.head_dim : 0.125);
    const Value angles = add_angles(
        graph_, partial_rope_angles(rope_config(config_, type != kWindowOnly), heads_.head_dim, rotary_part));
    if (type == kWindowOnly) return positions_[type] = {angles, std::nullopt};
    if (type == kSparse && graph_.width(angles) > heads_.indexer.head_dim) {
      config_.reject("index_head_dim", "is less than the rotary part of a head");
    }
    const int ratio = compress_ratio_of(config_, type);
    return positions_[type] = {angles,
                               Compression{ratio, type == kSparse, angles_of_pools(graph_, angles, ratio)}};
  }

  GraphBuilder& graph_;
  const Config& config_;
  CompressedAttentionSpec heads_;
  MoeSpec experts_;
  HyperConnections hidden_;
  std::map<std::string_view, Positions> positions_;
};

// `root` has the graph of the draft head.
Outputs v4_draft_head(const Scope& root, const Config& config, const Vocabulary& target) {
  Scope head = root / "mtp.0";
  head.layer = config.size("num_hidden_layers");
  require_head(head, "num_nextn_predict_layers", config.get("num_nextn_predict_layers", 1), "e_proj.weight");
  for (const char* copy : {"emb.", "embed.", "head."}) root.weights.skip(head.name(copy));
  Vocabulary vocabulary(target, head);
  const Value streams = draft_streams(root, head, vocabulary.embed(), config.size("hc_mult", 4),
                                      NormSpec::rms(config), {"enorm", "e_proj", "hnorm", "h_proj"});
  V4Decoder decoder(root.graph, streams, config);
  decoder.add_layer(head, kWindowOnly, /*is_hashed=*/false);
  return decoder.finish(head, vocabulary);
}

}  // namespace

Outputs deepseek_v4(const Scope& root, const Config& config) {
  const Scope body = root.stored_as({"layers", "model.layers"}) == "layers" ? root : root / "model";
  Vocabulary vocabulary(root, body, config, config.get("tie_word_embeddings", false));
  V4Decoder decoder(root.graph, vocabulary.embed(), config);
  for (int i = 0; i < config.size("num_hidden_layers"); ++i) {
    decoder.add_layer(body / "layers" / i, attention_type(config, i), is_hash_layer(config, i));
  }
  Outputs outputs = decoder.finish(body, vocabulary);
  outputs.draft = [=](const Scope& draft_root) { return v4_draft_head(draft_root, config, vocabulary); };
  outputs.draft_tensor_prefixes = {"mtp.0.", kDraftRotation};
  for (int i = 1; root.contains(fmt::format("mtp.{}.attn_norm.weight", i)); ++i) {
    outputs.draft_tensor_prefixes.push_back(fmt::format("mtp.{}.", i));
  }
  outputs.max_positions = max_positions(rope_config(config, /*is_compressed=*/true));
  return outputs;
}

}  // namespace moraine::families
