#include "checkpoint/gguf/decoder.h"

#include <cmath>

#include "base/error.h"

namespace moraine::gguf {
namespace {

constexpr int kMaxBlocks = 1024;

}  // namespace

Decoder::Decoder(Translation& translation, std::string_view model_type)
    : translation(translation),
      metadata(translation.metadata),
      config(translation.config),
      root(translation, "", ""),
      num_blocks(metadata.size("block_count")),
      num_layers(num_blocks - metadata.size("nextn_predict_layers", 0)),
      num_experts(metadata.size("expert_count", 0)) {
  if (num_layers < 1 || num_blocks > kMaxBlocks) {
    metadata.reject("block_count", fmt::format("must be 1 to {}, draft heads aside", kMaxBlocks));
  }
  if (translation.has_any(".nextn.eh_proj.weight") && !translation.has_any("blk.0.attn_norm.weight") &&
      !translation.has_any("blk.0.hc_attn_norm.weight")) {
    throw Error("{} holds a draft head alone; give the model's own file", metadata.file().path().string());
  }
  config["model_type"] = model_type;
  config["num_hidden_layers"] = num_layers;
  config["vocab_size"] = translation.get("token_embd.weight").matrix.outputs;
  config["tie_word_embeddings"] = root.find("output.weight") == nullptr;
  translation.copy({{"hidden_size", "embedding_length"},
                    {"max_position_embeddings", "context_length"},
                    {"num_attention_heads", "attention.head_count"},
                    {"rms_norm_eps", "attention.layer_norm_rms_epsilon"}});
  metadata.require("attention.causal", 1);
  // The converter copies the last two from any config that has them, and none of these models reads them.
  metadata.ignore({"vocab_size", "pooling_type", "tensor_data_layout", "rope.scaling.finetuned",
                   "use_parallel_residual", "attention.layer_norm_epsilon"});
  if (num_experts == 0) metadata.require("expert_used_count", 0);
  read_rope();
  root.rename({{"token_embd", "model.embed_tokens"}, {"output_norm", "model.norm"}, {"output", "lm_head"}});
}

void Decoder::read_rope() {
  config["rope_theta"] = metadata.number("rope.freq_base", 10'000);
  Json& rope = config["rope_parameters"] = {{"rope_type", "default"}};
  const std::string_view type = metadata.text("rope.scaling.type", "linear");
  const double factor = metadata.number("rope.scaling.factor", metadata.number("rope.scale_linear", 0));
  const int trained = metadata.size("rope.scaling.original_context_length", metadata.size("context_length"));
  if (type != "none" && type != "linear" && type != "yarn") {
    metadata.reject("rope.scaling.type",
                    fmt::format(R"(is "{:.40}", but must be none, linear or yarn)", type));
  }
  if (type == "none" || factor == 0) return;
  rope = {{"rope_type", type}, {"factor", factor}};
  if (type != "yarn") return;
  rope["original_max_position_embeddings"] = trained;
  read_yarn(rope);
}

void Decoder::read_yarn(Json& rope) {
  for (const auto& [ours, theirs] : NamePairs{{"beta_fast", "rope.scaling.yarn_beta_fast"},
                                              {"beta_slow", "rope.scaling.yarn_beta_slow"},
                                              {"extrapolation_factor", "rope.scaling.yarn_ext_factor"},
                                              {"attn_factor", "rope.scaling.attn_factor"}}) {
    if (metadata.has(theirs)) rope[std::string(ours)] = metadata.number(theirs);
  }
  if (metadata.has("rope.scaling.yarn_truncate")) {
    rope["truncate"] = metadata.flag("rope.scaling.yarn_truncate", true);
  }
  // The converter writes two keys under this name: the amplitude, which is never below 1, and a multiplier
  // that takes some of it back.
  if (metadata.has("rope.scaling.yarn_attn_factor")) {
    const double value = metadata.number("rope.scaling.yarn_attn_factor");
    rope[value < 1 ? "attn_factor" : "attention_factor"] = value;
  }
}

Place Decoder::layer(int index) const { return layer(index, fmt::format("model.layers.{}.", index)); }

Place Decoder::layer(int index, std::string new_prefix) const {
  return {translation, fmt::format("blk.{}.", index), std::move(new_prefix)};
}

int Decoder::read_heads() {
  const int num_heads = metadata.size("attention.head_count");
  const int head_dim =
      metadata.size("attention.key_length", metadata.size("embedding_length") / std::max(num_heads, 1));
  metadata.require("attention.value_length", head_dim);
  config["head_dim"] = head_dim;
  config["num_key_value_heads"] = metadata.size("attention.head_count_kv", num_heads);
  config["attention_bias"] = translation.has_any(".attn_q.bias") || translation.has_any(".attn_qkv.bias");
  read_rotary_part(head_dim);
  return head_dim;
}

// Rounded up, since the product with the head's size is rounded down.
void Decoder::read_rotary_part(int head_dim) {
  const int rotary_dim = metadata.size("rope.dimension_count", head_dim);
  config["partial_rotary_factor"] =
      rotary_dim == head_dim ? 1 : std::nextafter(1.0 * rotary_dim / std::max(head_dim, 1), 2);
}

void Decoder::read_mrope_sections() {
  std::vector<int64_t> sections = metadata.integers("rope.dimension_sections");
  if (sections.size() == 4 && sections.back() == 0) sections.pop_back();
  if (!sections.empty()) config["rope_parameters"]["mrope_section"] = sections;
}

void Decoder::read_experts(std::string_view size_key) {
  config["num_experts"] = num_experts;
  translation.copy({{"num_experts_per_tok", "expert_used_count"}});
  config[std::string(size_key)] = metadata.has("expert_feed_forward_length")
                                      ? metadata.size("expert_feed_forward_length")
                                      : metadata.size("feed_forward_length");
  metadata.ignore({"feed_forward_length"});
}

void Decoder::split_qkv(const Place& layer, int query_copies) {
  const Weight* fused = layer.find("attn_qkv.weight");
  const Weight* output = layer.find("attn_output.weight");
  if (fused == nullptr || output == nullptr) return;
  const int64_t queries = int64_t{query_copies} * output->matrix.inputs;
  layer.split("attn_qkv", {"attn_q", "attn_k", "attn_v"}, {queries, (fused->matrix.outputs - queries) / 2});
}

void Decoder::rename_attention(const Place& layer) {
  split_qkv(layer);
  layer.within("self_attn")
      .rename({{"attn_q", "q_proj"},
               {"attn_k", "k_proj"},
               {"attn_v", "v_proj"},
               {"attn_output", "o_proj"},
               {"attn_q_norm", "q_norm"},
               {"attn_k_norm", "k_norm"},
               {"attn_sinks.weight", "sinks"}});
}

void Decoder::rename_norms(const Place& layer, std::string_view second_norm) {
  layer.rename({{"attn_norm", "input_layernorm"}, {second_norm, "post_attention_layernorm"}});
}

void Decoder::rename_mlp(const Place& layer) {
  layer.within("mlp").rename({{"ffn_gate", "gate_proj"}, {"ffn_up", "up_proj"}, {"ffn_down", "down_proj"}});
}

void Decoder::rename_experts(const Place& block) const {
  if (const Weight* both = block.find("ffn_gate_up_exps.weight")) {
    const int half = both->matrix.outputs / 2;
    block.swap_rows("ffn_gate_up_exps", {num_experts, 2, half / std::max(num_experts, 1)});
    block.split("ffn_gate_up_exps", {"ffn_gate_exps", "ffn_up_exps"}, {half});
  }
  block.within("experts").rename_stacks(
      {{"ffn_gate_exps", "gate_proj"}, {"ffn_up_exps", "up_proj"}, {"ffn_down_exps", "down_proj"}},
      num_experts);
}

void take_frequency_factors(Decoder& decoder, Json& rope) {
  constexpr int kMaxFrequencies = 1 << 12;
  const Weight* factors = decoder.root.find("rope_freqs.weight");
  if (factors == nullptr) return;
  const Matrix& matrix = factors->matrix;
  if (factors->read_integers || matrix.format.has_scales() || matrix.inputs != 1 ||
      matrix.outputs > kMaxFrequencies) {
    Place::refuse_shape(*factors);
  }
  rope["freq_factors"] = read_floats(matrix);
  decoder.root.drop("rope_freqs");
}

void restore_log_rates(const Place& layer) {
  layer.change_values("ssm_a", [](float rate) { return std::log(-rate); });
}

}  // namespace moraine::gguf
