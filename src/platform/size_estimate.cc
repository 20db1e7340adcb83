#include "platform/size_estimate.h"

#include <algorithm>

#include "base/numbers.h"
#include "platform/model_shape.h"

namespace moraine {
namespace {

// Of one layer on one rank.
struct AttentionSize {
  double weights = 0;
  double cache_per_token = 0;
};

double size_or_zero(const Config& text, const char* key) { return std::max(text.get(key, 0), 0); }

// Every rank keeps the whole latent.
AttentionSize latent_attention_size(const Config& text, double hidden, int ranks) {
  const double heads = text.size("num_attention_heads");
  const double latent = text.size("kv_lora_rank");
  const double rope = text.size("qk_rope_head_dim");
  const double plain = text.size("qk_nope_head_dim");
  const double value = text.size("v_head_dim");
  const double query_rank = size_or_zero(text, "q_lora_rank");
  const double queries = heads * (plain + rope);
  const double weights = (query_rank > 0 ? query_rank * (hidden + queries) : hidden * queries) +
                         hidden * (latent + rope) + latent * heads * (plain + value) + heads * value * hidden;
  return {weights / ranks, latent + rope};
}

AttentionSize full_attention_size(const Config& text, double hidden, int ranks) {
  if (text.has("kv_lora_rank")) return latent_attention_size(text, hidden, ranks);
  const int heads = text.size("num_attention_heads");
  const double head_dim = text.has("head_dim") ? text.size("head_dim") : hidden / heads;
  const double cached = 2 * head_dim * ceil_div(text.size("num_key_value_heads", heads), ranks);
  // Queries and output, and in Qwen's hybrids a gate as large.
  const int matrices = text.has("linear_num_value_heads") ? 3 : 2;
  return {hidden * (matrices * head_dim * heads / ranks + cached), cached};
}

// The gated delta rule has a state for each sequence, and no cache.
double linear_attention_weights(const Config& text, double hidden, int ranks) {
  const double keys = size_or_zero(text, "linear_num_key_heads") * size_or_zero(text, "linear_key_head_dim");
  const double values =
      size_or_zero(text, "linear_num_value_heads") * size_or_zero(text, "linear_value_head_dim");
  return hidden * (2 * keys + 3 * values) / ranks;
}

int count_linear_attention_layers(const Config& text, int layers) {
  if (const auto types = text.find<std::vector<std::string>>("layer_types")) {
    return std::min<int>(layers, std::ranges::count(*types, "linear_attention"));
  }
  return layers - layers / text.size("full_attention_interval", 1);
}

// Of one layer on one rank.
double expert_weights(const Config& text, const ModelShape& model, const Layout& layout) {
  const double width =
      text.size(text.has("moe_intermediate_size") ? "moe_intermediate_size" : "intermediate_size");
  const double routed = layout.expert_parallel ? ceil_div(model.num_experts, layout.num_ranks())
                                               : static_cast<double>(model.num_experts) / layout.tensor;
  const double shared_width =
      size_or_zero(text, "n_shared_experts") * width + size_or_zero(text, "shared_expert_intermediate_size");
  return 3.0 * model.hidden_size * (routed * width + shared_width / layout.tensor);
}

}  // namespace

SizeEstimate estimate_sizes(const Config& config, const Layout& layout) {
  const Config text = text_config(config);
  const ModelShape model = guess_model_shape(text);
  const int layers = text.size("num_hidden_layers");
  const double hidden = text.size("hidden_size");

  const int linear_layers = count_linear_attention_layers(text, layers);
  const AttentionSize attention = full_attention_size(text, hidden, layout.tensor);
  double weights = (layers - linear_layers) * attention.weights +
                   linear_layers * linear_attention_weights(text, hidden, layout.tensor);

  const int dense_layers =
      model.is_moe() ? std::clamp(text.get("first_k_dense_replace", 0), 0, layers) : layers;
  const double moe_layers = layers - dense_layers;
  if (dense_layers > 0) weights += 3 * hidden * text.size("intermediate_size") * dense_layers / layout.tensor;
  if (moe_layers > 0) weights += moe_layers * expert_weights(text, model, layout);

  const int tables = config.get("tie_word_embeddings", text.get("tie_word_embeddings", false)) ? 1 : 2;
  const double table_rows = ceil_div(text.size("vocab_size"), layout.tensor);
  return {.layer_weights = weights,
          .other_weights = hidden * (tables * table_rows + moe_layers * model.num_experts),
          .cache_per_token = (layers - linear_layers) * attention.cache_per_token};
}

}  // namespace moraine
