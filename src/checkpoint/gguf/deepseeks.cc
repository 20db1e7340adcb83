#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/gguf/decoder.h"

// DeepSeek's models, and those of Kimi and GLM that are built on them.
namespace moraine::gguf {
namespace {

enum class Gating { softmax = 1, sigmoid = 2, sqrt_softplus = 4 };

// Only sigmoids come with a bias, and older files have no other word on it.
Gating gating_of(Translation& translation) {
  const Gating usual = translation.has_any(".exp_probs_b.bias") ? Gating::sigmoid : Gating::softmax;
  return Gating{translation.metadata.size("expert_gating_func", static_cast<int>(usual))};
}

void read_routing(Decoder& decoder) {
  Metadata& metadata = decoder.metadata;
  const Gating gating = gating_of(decoder.translation);
  if (gating != Gating::softmax && gating != Gating::sigmoid && gating != Gating::sqrt_softplus) {
    metadata.reject("expert_gating_func", "is none of softmax (1), sigmoid (2) and sqrtsoftplus (4)");
  }
  const int num_groups = std::max(metadata.size("expert_group_count", 1), 1);
  const char* softmax_method = num_groups > 1 ? "group_limited_greedy" : "greedy";
  const char* biased_scoring = gating == Gating::sigmoid ? "sigmoid" : "sqrtsoftplus";
  const double scale = metadata.number("expert_weights_scale", 1);
  decoder.read_experts();
  decoder.config.update({{"scoring_func", gating == Gating::softmax ? "softmax" : biased_scoring},
                         {"topk_method", gating == Gating::softmax ? softmax_method : "noaux_tc"},
                         {"n_group", num_groups},
                         {"topk_group", std::max(metadata.size("expert_group_used_count", num_groups), 1)},
                         {"routed_scaling_factor", scale == 0 ? 1 : scale},
                         {"norm_topk_prob", metadata.flag("expert_weights_norm", false)},
                         {"n_shared_experts", metadata.size("expert_shared_count", 0)},
                         {"first_k_dense_replace", metadata.size("leading_dense_block_count", 0)},
                         {"intermediate_size", metadata.size("feed_forward_length", 0)},
                         {"mlp_bias", decoder.translation.has_any(".ffn_down_shexp.bias")},
                         {"num_nextn_predict_layers", decoder.num_blocks - decoder.num_layers}});
  metadata.ignore({"expert_shared_feed_forward_length"});
}

void read_swiglu_limit(Decoder& decoder) {
  constexpr double kNoLimit = 1e30;
  const double limit = decoder.metadata.number("swiglu_clamp_exp", 0);
  decoder.metadata.require("swiglu_clamp_shexp", limit);
  decoder.config["swiglu_limit"] = limit == 0 ? kNoLimit : limit;
}

void read_hyper_connections(Decoder& decoder) {
  decoder.translation.copy({{"hc_mult", "hyper_connection.count"},
                            {"hc_sinkhorn_iters", "hyper_connection.sinkhorn_iterations"},
                            {"hc_eps", "hyper_connection.epsilon"}});
}

// Newer files have the sizes of the latents under the plain keys, and those of a head beside them.
void read_latent_heads(Decoder& decoder) {
  Metadata& metadata = decoder.metadata;
  const std::string ending = metadata.has("attention.key_length_mla") ? "_mla" : "";
  const int rotary_dim = metadata.size("rope.dimension_count");
  const int query_rank = metadata.size("attention.q_lora_rank", 0);
  decoder.config.update({{"q_lora_rank", query_rank > 0 ? Json(query_rank) : Json()},
                         {"kv_lora_rank", metadata.size("attention.kv_lora_rank")},
                         {"qk_rope_head_dim", rotary_dim},
                         {"qk_nope_head_dim", metadata.size("attention.key_length" + ending) - rotary_dim},
                         {"v_head_dim", metadata.size("attention.value_length" + ending)},
                         {"attention_bias", decoder.translation.has_any(".attn_kv_a_mqa.bias")}});
  metadata.ignore({"attention.key_length", "attention.value_length", "attention.head_count_kv"});

  // This is a tenth of mscale_all_dim. mscale is left out, and equals that in every release.
  const double weight =
      shortest_decimal(static_cast<float>(10 * metadata.number("rope.scaling.yarn_log_multiplier", 0)));
  Json& rope = decoder.config["rope_parameters"];
  if (rope["rope_type"] == "yarn" && weight != 0) {
    rope.update({{"mscale", weight}, {"mscale_all_dim", weight}});
  }
}

void read_lightning_indexer(Decoder& decoder) {
  decoder.translation.copy({{"index_n_heads", "attention.indexer.head_count"},
                            {"index_head_dim", "attention.indexer.key_length"},
                            {"index_topk", "attention.indexer.top_k"}});
  if (!decoder.metadata.has("attention.indexer.types")) return;
  for (const int64_t is_full : decoder.metadata.by_layer("attention.indexer.types", decoder.num_layers)) {
    decoder.config["indexer_types"].push_back(is_full != 0 ? "full" : "shared");
  }
}

void rename_latent_attention(const Place& layer) {
  // Files for two generations of llama.cpp have this matrix both whole and in halves.
  if (layer.find("attn_k_b.weight") != nullptr) layer.drop("attn_kv_b");
  layer.within("self_attn")
      .rename({{"attn_q_a", "q_a_proj"},
               {"attn_q_a_norm", "q_a_layernorm"},
               {"attn_q_b", "q_b_proj"},
               {"attn_kv_a_mqa", "kv_a_proj_with_mqa"},
               {"attn_kv_a_norm", "kv_a_layernorm"},
               {"attn_kv_b", "kv_b_proj"},
               {"attn_k_b", "k_b_proj"},
               {"attn_v_b", "v_b_proj"},
               {"indexer.attn_q_b", "indexer.wq_b"},
               {"indexer.attn_k", "indexer.wk"},
               {"indexer.k_norm", "indexer.k_norm"},
               {"indexer.proj", "indexer.weights_proj"}});
}

// All but what is special to its attention.
void rename_deepseek_layer(const Decoder& decoder, const Place& layer,
                           std::string_view second_norm = "ffn_norm") {
  Decoder::rename_norms(layer, second_norm);
  Decoder::rename_attention(layer);
  Decoder::rename_mlp(layer);
  decoder.rename_experts(layer.within("mlp"));
  layer.within("mlp").rename({{"ffn_gate_inp", "gate"},
                              {"exp_probs_b.bias", "gate.e_score_correction_bias"},
                              {"ffn_gate_tid2eid.weight", "gate.tid2eid"},
                              {"ffn_gate_shexp", "shared_experts.gate_proj"},
                              {"ffn_up_shexp", "shared_experts.up_proj"},
                              {"ffn_down_shexp", "shared_experts.down_proj"}});
  layer.rename({{"nextn.eh_proj", "eh_proj"},
                {"nextn.enorm", "enorm"},
                {"nextn.hnorm", "hnorm"},
                {"nextn.embed_tokens", "embed_tokens"},
                {"nextn.shared_head_norm", "shared_head.norm"},
                {"nextn.shared_head_head", "shared_head.head"}});
}

void rename_hyper_connection(const Place& place, const std::string& stored, const std::string& wanted) {
  for (const char* part : {"fn", "base", "scale"}) place.rename({{stored + part + ".weight", wanted + part}});
}

void rename_hyper_connections(const Place& layer) {
  for (const char* stem : {"hc_attn_", "hc_ffn_"}) rename_hyper_connection(layer, stem, stem);
}

void latent_decoder(Decoder& decoder) {
  read_routing(decoder);
  read_latent_heads(decoder);
  for (int i = 0; i < decoder.num_blocks; ++i) {
    rename_latent_attention(decoder.layer(i));
    rename_deepseek_layer(decoder, decoder.layer(i));
  }
}

void rename_compressor(const Place& module, const std::string& stem) {
  module.rename({{stem + "kv", "wkv"},
                 {stem + "gate", "wgate"},
                 {stem + "ape.weight", "ape"},
                 {stem + "norm", "norm"}});
}

void rename_compressed_attention(const Place& module) {
  module.rename({{"attn_sinks.weight", "attn_sink"},
                 {"attn_q_a", "wq_a"},
                 {"attn_q_a_norm", "q_norm"},
                 {"attn_q_b", "wq_b"},
                 {"attn_kv", "wkv"},
                 {"attn_kv_a_norm", "kv_norm"},
                 {"attn_output_a", "wo_a"},
                 {"attn_output_b", "wo_b"},
                 {"indexer.attn_q_b", "indexer.wq_b"},
                 {"indexer.proj", "indexer.weights_proj"}});
  rename_compressor(module.within("compressor"), "attn_compressor_");
  rename_compressor(module.within("indexer.compressor"), "indexer_compressor_");
}

void rename_kimi_delta_attention(const Place& module) {
  restore_log_rates(module);
  module.rename({{"ssm_conv1d_q", "q_conv1d"},
                 {"ssm_conv1d_k", "k_conv1d"},
                 {"ssm_conv1d_v", "v_conv1d"},
                 {"ssm_a", "A_log"},
                 {"ssm_dt.bias", "dt_bias"},
                 {"ssm_beta", "b_proj"},
                 {"ssm_f_a", "f_a_proj"},
                 {"ssm_f_b", "f_b_proj"},
                 {"ssm_g_a", "g_a_proj"},
                 {"ssm_g_b", "g_b_proj"},
                 {"ssm_norm", "o_norm"}});
}

}  // namespace

// V2 and V3, and so Kimi-K2.
void deepseek2(Translation& translation) {
  Decoder decoder(translation, gating_of(translation) == Gating::softmax ? "deepseek_v2" : "deepseek_v3");
  latent_decoder(decoder);
}

void deepseek_v32(Translation& translation) {
  Decoder decoder(translation, "deepseek_v32");
  read_lightning_indexer(decoder);
  latent_decoder(decoder);
}

void glm_dsa(Translation& translation) {
  constexpr int kContextOfGlm52 = 1 << 20;
  Decoder decoder(translation, "glm_moe_dsa");
  read_lightning_indexer(decoder);
  // The first files of GLM-5.2 do not say which layers share a selection. llama.cpp knows them by this too.
  if (decoder.metadata.size("context_length") >= kContextOfGlm52) {
    decoder.config.update({{"index_topk_freq", 4}, {"index_skip_topk_offset", 3}});
  }
  latent_decoder(decoder);
}

void glm4_moe(Translation& translation) {
  Decoder decoder(translation, "glm4_moe");
  decoder.read_heads();
  read_routing(decoder);
  decoder.config["use_qk_norm"] = translation.has_any(".attn_q_norm.weight");
  for (int i = 0; i < decoder.num_blocks; ++i) {
    rename_deepseek_layer(decoder, decoder.layer(i), "post_attention_norm");
  }
}

void glm5_next(Translation& translation) {
  Decoder decoder(translation, "glm5_next");
  Metadata& metadata = decoder.metadata;
  read_lightning_indexer(decoder);
  read_hyper_connections(decoder);
  read_swiglu_limit(decoder);
  metadata.require("attention.layer_norm_epsilon", 1e-6);
  translation.copy({{"index_kpool", "attention.indexer.kpool"},
                    {"linear_num_heads", "attention.head_count"},
                    {"linear_head_dim", "kda.head_dim"},
                    {"linear_conv_kernel_dim", "ssm.conv_kernel"}});
  decoder.config["index_kpool_always_select_tail"] =
      metadata.flag("attention.indexer.kpool_select_tail", true);
  decoder.config["linear_lower_bound"] =
      metadata.has("kda.gate_lower_bound") ? Json(metadata.number("kda.gate_lower_bound")) : Json();
  for (const int64_t num_key_heads : metadata.by_layer("attention.head_count_kv", decoder.num_layers)) {
    decoder.config["layer_types"].push_back(num_key_heads == 0 ? "linear_attention" : "full_attention");
  }
  for (int i = 0; i < decoder.num_blocks; ++i) {
    const Place layer = decoder.layer(i);
    rename_hyper_connections(layer);
    rename_kimi_delta_attention(layer.within("self_attn"));
    layer.rename({{"indexer_compressor_gate.weight", "self_attn.indexer.index_kpool_compress_gate"},
                  {"indexer_compressor_ape.weight", "self_attn.indexer.index_kpool_compress_ape"}});
  }
  latent_decoder(decoder);
}

// Its draft head is written only to a file of its own, but early files count one that they do not have.
void deepseek_v4(Translation& translation) {
  Decoder decoder(translation, "deepseek_v4");
  Metadata& metadata = decoder.metadata;
  if (!translation.has_any(".nextn.eh_proj.weight")) decoder.num_layers = decoder.num_blocks;
  read_routing(decoder);
  read_lightning_indexer(decoder);
  read_hyper_connections(decoder);
  read_swiglu_limit(decoder);
  metadata.require("expert_weights_norm", 1);
  metadata.require("expert_group_count", 1);
  metadata.require("leading_dense_block_count", 0);
  metadata.ignore({"embedding_length_out"});
  decoder.read_heads();
  translation.copy({{"q_lora_rank", "attention.q_lora_rank"},
                    {"sliding_window", "attention.sliding_window"},
                    {"o_groups", "attention.output_group_count"},
                    {"o_lora_rank", "attention.output_lora_rank"},
                    {"compress_rope_theta", "attention.compress_rope_freq_base"},
                    {"num_hash_layers", "hash_layer_count"}});
  decoder.config.update(
      {{"num_hidden_layers", decoder.num_layers},
       {"compress_ratios", metadata.by_layer("attention.compress_ratios", decoder.num_layers)}});
  rename_hyper_connection(decoder.root, "output_hc_", "model.hc_head_");
  for (int i = 0; i < decoder.num_blocks; ++i) {
    const Place layer = i < decoder.num_layers ? decoder.layer(i) : decoder.layer(i, "mtp.0.");
    layer.drop("exp_probs_b_vl");  // for the tokens of images
    rename_hyper_connections(layer);
    rename_compressed_attention(layer.within("self_attn"));
    rename_deepseek_layer(decoder, layer);
  }
}

}  // namespace moraine::gguf
