#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>

#include "checkpoint/gguf/decoder.h"

// Qwen3-Next, Qwen3.5 and Qwen4, which have linear attention in most layers.
namespace moraine::gguf {
namespace {

// The file has 1 + weight for these.
constexpr std::array kShiftedNorms = {
    "attn_norm",    "post_attention_norm", "attn_q_norm",    "attn_k_norm",
    "nextn.enorm",  "nextn.hnorm",         "hc_attn_norm",   "nextn.shared_head_norm",
    "hc_ffn_norm",  "nextn.hc_head_norm",  "indexer.q_norm", "indexer.k_norm",
    "ple_norm_key", "ple_norm_query",      "ple_norm_conv"};

float without_one(float gain) { return gain - 1; }

class HybridDecoder : public Decoder {
 public:
  HybridDecoder(Translation& translation, std::string_view model_type)
      : Decoder(with_last_norm_restored(translation), model_type),
        num_key_heads_(metadata.size("ssm.group_count")),
        num_value_heads_(metadata.size("ssm.time_step_rank")),
        value_dim_(metadata.size("ssm.inner_size") / std::max(num_value_heads_, 1)),
        key_rows_(2 * int64_t{num_key_heads_} * metadata.size("ssm.state_size")) {
    if (num_key_heads_ < 1 || key_rows_ > std::numeric_limits<int>::max()) {
      metadata.reject("ssm.group_count", "is out of range");
    }
    read_heads();
    read_mrope_sections();
    translation.copy(
        {{"linear_key_head_dim", "ssm.state_size"}, {"linear_conv_kernel_dim", "ssm.conv_kernel"}});
    config.update({{"linear_num_key_heads", num_key_heads_},
                   {"linear_num_value_heads", num_value_heads_},
                   {"linear_value_head_dim", value_dim_},
                   {"full_attention_interval", metadata.size("full_attention_interval", 4)},
                   {"mtp_num_hidden_layers", num_blocks - num_layers}});
    if (metadata.has("attention.recurrent_layers")) {
      for (const int64_t is_linear : metadata.by_layer("attention.recurrent_layers", num_layers)) {
        config["layer_types"].push_back(is_linear != 0 ? "linear_attention" : "full_attention");
      }
    }
    if (num_experts == 0) {
      translation.copy({{"intermediate_size", "feed_forward_length"}});
    } else {
      read_experts();
      translation.copy({{"shared_expert_intermediate_size", "expert_shared_feed_forward_length"}});
    }
  }

  // The draft heads have a place of their own.
  Place block(int index) const {
    return index < num_layers ? layer(index)
                              : layer(index, fmt::format("mtp.layers.{}.", index - num_layers));
  }
  Place draft_head() const { return layer(num_layers, "mtp."); }

  // Qwen3-Next has both gates of each key head together.
  void separate_head_gates(const Place& layer) const {
    if (layer.find("ssm_in.weight") != nullptr) return;  // all is fused, as it is in transformers
    layer.swap_rows("ssm_ba", {num_key_heads_, 2, num_value_heads_ / num_key_heads_});
    layer.split("ssm_ba", {"ssm_beta", "ssm_alpha"}, {num_value_heads_});
  }

  // The file has the first value head of every key head, then the second, and so on.
  void group_value_heads(const Place& layer) const {
    if (layer.find("ssm_out.weight") == nullptr) return;
    const AxisSwap heads{num_value_heads_ / num_key_heads_, num_key_heads_};
    const AxisSwap values{heads.outer, heads.inner, value_dim_};
    const AxisSwap after_keys{heads.outer, heads.inner, value_dim_, static_cast<int>(key_rows_)};
    layer.split("attn_qkv_gate", {"attn_qkv", "attn_gate"},
                {key_rows_ + int64_t{num_value_heads_} * value_dim_});
    layer.split("ssm_beta_alpha", {"ssm_beta", "ssm_alpha"}, {num_value_heads_});
    for (const char* name : {"ssm_beta", "ssm_alpha", "ssm_a", "ssm_dt"}) layer.swap_rows(name, heads);
    for (const char* name : {"attn_qkv", "ssm_conv1d"}) layer.swap_rows(name, after_keys);
    layer.swap_rows("attn_gate", values);
    layer.swap_columns("ssm_out", values);
  }

  void rename_block(const Place& layer) const {
    for (const std::string_view norm : kShiftedNorms) layer.change_values(norm, without_one);
    restore_log_rates(layer);
    split_qkv(layer, /*query_copies=*/2);
    rename_norms(layer, "post_attention_norm");
    rename_attention(layer);
    layer.within("linear_attn")
        .rename({{"attn_qkv", "in_proj_qkv"},
                 {"attn_gate", "in_proj_z"},
                 {"ssm_beta", "in_proj_b"},
                 {"ssm_alpha", "in_proj_a"},
                 {"ssm_in", "in_proj_qkvz"},
                 {"ssm_ba", "in_proj_ba"},
                 {"ssm_conv1d", "conv1d"},
                 {"ssm_a", "A_log"},
                 {"ssm_dt.bias", "dt_bias"},
                 {"ssm_norm", "norm"},
                 {"ssm_out", "out_proj"}});
    rename_mlp(layer);
    rename_experts(layer.within("mlp"));
    layer.within("mlp").rename({{"ffn_gate_inp", "gate"},
                                {"ffn_gate_inp_shexp", "shared_expert_gate"},
                                {"ffn_gate_shexp", "shared_expert.gate_proj"},
                                {"ffn_up_shexp", "shared_expert.up_proj"},
                                {"ffn_down_shexp", "shared_expert.down_proj"}});
  }

  void rename_draft_head() const {
    draft_head().rename({{"nextn.eh_proj", "fc"},
                         {"nextn.enorm", "pre_fc_norm_embedding"},
                         {"nextn.hnorm", "pre_fc_norm_hidden"},
                         {"nextn.shared_head_norm", "norm"}});
  }

 private:
  static Translation& with_last_norm_restored(Translation& translation) {
    Place(translation, "", "").change_values("output_norm", without_one);
    return translation;
  }

  int num_key_heads_;
  int num_value_heads_;
  int value_dim_;
  int64_t key_rows_;  // of queries and keys
};

void qwen3_5_named(Translation& translation, std::string_view model_type) {
  const HybridDecoder decoder(translation, model_type);
  for (int i = 0; i < decoder.num_blocks; ++i) {
    decoder.group_value_heads(decoder.block(i));
    decoder.rename_block(decoder.block(i));
  }
  decoder.rename_draft_head();
}

void rename_gated_streams(const Place& module, const std::string& stem, int rank) {
  module.split(stem + "down_inject", {stem + "down", stem + "inject"}, {rank});
  module.rename({{stem + "norm", "hc_norm"},
                 {stem + "down", "input_mix_weight_down"},
                 {stem + "up", "input_mix_weight_up"},
                 {stem + "inject", "block_inject_weight"}});
}

void read_block_indexer(Decoder& decoder) {
  decoder.translation.copy({{"indexer_n_heads", "attention.indexer.head_count"},
                            {"indexer_head_dim", "attention.indexer.key_length"},
                            {"indexer_budget", "attention.indexer.top_k"}});
  std::vector<int64_t> ratios = decoder.metadata.integers("attention.compress_ratios");
  std::erase(ratios, 0);
  if (ratios.empty() || std::ranges::count(ratios, ratios[0]) != std::ssize(ratios)) {
    decoder.metadata.reject("attention.compress_ratios", "must have one ratio for all layers of attention");
  }
  decoder.config["indexer_compress_ratio"] = ratios[0];
}

// The numbers of the hash are metadata, and the table is no layer's.
void read_ngram_memory(Decoder& decoder) {
  Metadata& metadata = decoder.metadata;
  const std::vector<int64_t> layers = metadata.integers("ple.layers");
  if (layers.empty()) return;
  if (layers.size() > 1 || layers[0] < 0 || layers[0] >= decoder.num_layers) {
    metadata.reject("ple.layers", "must name one of the layers");
  }
  const std::string module = fmt::format("model.layers.{}.ple.ple_embedding.", layers[0]);
  const Place place(decoder.translation, "", module);
  for (const auto& [theirs, ours] : NamePairs{{"ple.layer_multipliers", "layer_multipliers"},
                                              {"ple.head_offsets", "ngram_heads_offsets"},
                                              {"ple.head_vocab_sizes", "ngram_heads_vocab_sizes"}}) {
    const std::vector<int64_t> values = metadata.integers(theirs);
    if (values.empty()) metadata.reject(theirs, "is missing");
    place.put(theirs, {.matrix = {std::string(theirs), "I64", static_cast<int>(values.size()), 1},
                       .file = metadata.file().path().filename(),
                       .read_integers = [values] { return std::vector(values); }});
    place.rename({{theirs, ours}});
  }

  // How far the table is padded is not stated.
  Weight table = decoder.translation.get("per_layer_token_embd.weight");
  const std::vector<int64_t> sizes = metadata.integers("ple.head_vocab_sizes");
  int num_rows = 0;
  for (const int64_t size : sizes) {
    if (size < 1 || size > table.matrix.outputs - num_rows) Place::refuse_shape(table);
    num_rows += static_cast<int>(size);
  }
  table.matrix = slice_outputs(table.matrix, {0, num_rows});
  decoder.config.update({{"ple_layer_ids", {layers[0] + 1}},
                         {"ngram_vocab_size_base", sizes[0]},
                         {"make_ngram_vocab_size_divisible_by", 1},
                         {"ple_embed_dim", table.matrix.inputs * std::ssize(sizes)}});
  place.drop("per_layer_token_embd.weight");
  place.put("per_layer_token_embd.weight", table);
  place.rename({{"per_layer_token_embd", "ngram_embedding"}});
  decoder.translation.copy({{"ngram_size", "ple.ngram_size"},
                            {"heads_per_ngram", "ple.heads_per_ngram"},
                            {"ple_conv_kernel_size", "ple.conv_kernel"},
                            {"eos_token_id", "ple.eos_token_id"}});
  metadata.ignore({"embedding_length_per_layer_input", "ple.image_token_id"});
}

// The file has the two projections of the head's input side by side.
void split_draft_projection(const Place& head) {
  const Weight* found = head.find("nextn.eh_proj.weight");
  if (found == nullptr) return;
  const Weight both = *found;
  if (both.read_integers || both.matrix.inputs % 2 != 0) Place::refuse_shape(both);
  const int width = both.matrix.inputs / 2;
  const Matrix whole = can_slice_inputs(both.matrix.format, width) ? both.matrix : as_floats(both.matrix);
  head.put("fc_embedding.weight", {slice_inputs(whole, {0, width}), both.file});
  head.put("fc_hidden.weight", {slice_inputs(whole, {width, 2 * width}), both.file});
  head.drop("nextn.eh_proj.weight");
  head.rename({{"fc_embedding", "fc_embedding"}, {"fc_hidden", "fc_hidden"}});
}

}  // namespace

void qwen3_next(Translation& translation) {
  const HybridDecoder decoder(translation, "qwen3_next");
  for (int i = 0; i < decoder.num_blocks; ++i) {
    decoder.separate_head_gates(decoder.block(i));
    decoder.rename_block(decoder.block(i));
  }
  decoder.rename_draft_head();
}

void qwen3_5(Translation& translation) { qwen3_5_named(translation, "qwen3_5"); }
void qwen3_5_moe(Translation& translation) { qwen3_5_named(translation, "qwen3_5_moe"); }

void qwen4_exp(Translation& translation) {
  HybridDecoder decoder(translation, "qwen4_exp");
  const int rank = decoder.metadata.size("hyper_connection.low_rank");
  decoder.config.update({{"hc_lowrank", rank}, {"output_gate_type", "sigmoid"}});
  translation.copy({{"hc_count", "hyper_connection.count"}});
  read_block_indexer(decoder);
  read_ngram_memory(decoder);
  for (int i = 0; i < decoder.num_blocks; ++i) {
    const Place layer = decoder.block(i);
    decoder.group_value_heads(layer);
    decoder.rename_block(layer);
    rename_gated_streams(layer.within("attn_hyper_connection"), "hc_attn_", rank);
    rename_gated_streams(layer.within("mlp_hyper_connection"), "hc_ffn_", rank);
    layer.rename({{"indexer.q_proj", "self_attn.indexer.index_q_proj"},
                  {"indexer.k_proj", "self_attn.indexer.index_k_proj"},
                  {"indexer.q_norm", "self_attn.indexer.q_layernorm"},
                  {"indexer.k_norm", "self_attn.indexer.k_layernorm"},
                  {"ple_key", "ple.key_proj"},
                  {"ple_value", "ple.value_proj"},
                  {"ple_norm_key", "ple.norm_key"},
                  {"ple_norm_query", "ple.norm_query"},
                  {"ple_norm_conv", "ple.norm_conv"},
                  {"ple_conv1d", "ple.conv1d"}});
  }
  decoder.root.change_values("output_hc_norm", without_one);
  rename_gated_streams(decoder.root.within("model.hyper_connection_mixer"), "output_hc_", rank);
  rename_gated_streams(decoder.draft_head().within("hyper_connection_mixer"), "nextn.hc_head_", rank);
  split_draft_projection(decoder.draft_head());
  decoder.rename_draft_head();
}

}  // namespace moraine::gguf
