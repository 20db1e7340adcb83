#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/gguf/decoder.h"

namespace moraine::gguf {
namespace {

void read_gemma_ropes(Decoder& decoder) {
  Json full = decoder.config["rope_parameters"];
  full["rope_theta"] = decoder.config["rope_theta"];
  take_frequency_factors(decoder, full);
  decoder.config["rope_parameters"] = {
      {"full_attention", full},
      {"sliding_attention", {{"rope_theta", decoder.metadata.number("rope.freq_base_swa", 10'000)}}}};
}

// The converter may state key heads that the model does not use, so a layer's keys are asked instead. A layer
// that shares a cache has those of the last of its kind.
void read_gemma_heads(Decoder& decoder, int num_own_caches) {
  Metadata& metadata = decoder.metadata;
  const std::vector<int64_t> slides =
      metadata.by_layer("attention.sliding_window_pattern", decoder.num_layers);
  if (slides.back() != 0) metadata.reject("attention.sliding_window_pattern", "must end with a full layer");
  metadata.ignore({"attention.head_count_kv"});
  std::map<bool, int> num_key_heads;
  for (int i = 0; i < decoder.num_layers; ++i) {
    const bool is_local = slides[i] != 0;
    const std::string kind = is_local ? "_swa" : "";
    const int head_dim = metadata.size("attention.key_length" + kind);
    metadata.require("attention.value_length" + kind, head_dim);
    metadata.require("rope.dimension_count" + kind, head_dim);
    if (i < num_own_caches) {
      Decoder::split_qkv(decoder.layer(i));
      const Weight& keys = decoder.translation.get(fmt::format("blk.{}.attn_k.weight", i));
      num_key_heads[is_local] = keys.matrix.outputs / std::max(head_dim, 1);
      if (!is_local) decoder.config["attention_k_eq_v"] = decoder.layer(i).find("attn_v.weight") == nullptr;
    }
    decoder.config["layer_types"].push_back(is_local ? "sliding_attention" : "full_attention");
    decoder.config["per_layer_config"][fmt::format("{:04}", i)] = {
        {"head_dim", head_dim}, {"num_key_value_heads", num_key_heads[is_local]}};
  }
}

void rename_gemma_layer(const Decoder& decoder, const Place& layer) {
  Decoder::rename_norms(layer, "post_attention_norm");
  Decoder::rename_attention(layer);
  Decoder::rename_mlp(layer);
  // With NVFP4 the converter multiplies these by the experts' own scales, and leaves out a tensor of ones.
  if (decoder.num_experts > 0 && layer.find("ffn_down_exps.scale") == nullptr) {
    layer.put("ffn_down_exps.scale", {float_matrix("ones", decoder.num_experts, 1, [](Range range) {
                return std::vector<float>(range.size(), 1);
              })});
  }
  layer.rename({{"ffn_down_exps.scale", "router.per_expert_scale"},
                {"ffn_gate_inp.scale", "router.scale"},
                {"ffn_gate_inp", "router.proj"},
                {"ffn_norm", "pre_feedforward_layernorm"},
                {"pre_ffw_norm_2", "pre_feedforward_layernorm_2"},
                {"post_ffw_norm", "post_feedforward_layernorm"},
                {"post_ffw_norm_1", "post_feedforward_layernorm_1"},
                {"post_ffw_norm_2", "post_feedforward_layernorm_2"},
                {"layer_output_scale.weight", "layer_scalar"},
                {"inp_gate", "per_layer_input_gate"},
                {"proj", "per_layer_projection"},
                {"post_norm", "post_per_layer_input_norm"}});
  decoder.rename_experts(layer);
}

}  // namespace

void gemma4(Translation& translation) {
  Decoder decoder(translation, "gemma4_text");
  Metadata& metadata = decoder.metadata;
  Json& config = decoder.config;
  const int num_shared = metadata.size("attention.shared_kv_layers", 0);
  const std::vector<int64_t> mlp_sizes = metadata.by_layer("feed_forward_length", decoder.num_layers);
  config.update({{"num_kv_shared_layers", num_shared},
                 {"intermediate_size", mlp_sizes.front()},
                 {"use_double_wide_mlp", mlp_sizes.back() != mlp_sizes.front()},
                 {"hidden_size_per_layer_input", metadata.size("embedding_length_per_layer_input", 0)},
                 {"sliding_window", metadata.size("attention.sliding_window")},
                 {"enable_moe_block", decoder.num_experts > 0}});
  if (const double cap = metadata.number("final_logit_softcapping", 0); cap != 0) {
    config["final_logit_softcapping"] = cap;
  }
  if (decoder.num_experts > 0) {
    config["num_experts"] = decoder.num_experts;
    translation.copy(
        {{"top_k_experts", "expert_used_count"}, {"moe_intermediate_size", "expert_feed_forward_length"}});
  }
  metadata.ignore({"expert_feed_forward_length"});
  read_gemma_ropes(decoder);
  read_gemma_heads(decoder, decoder.num_layers - num_shared);
  config["attention_bias"] = translation.has_any(".attn_q.bias");

  if (const Weight* table = decoder.root.find("per_layer_token_embd.weight")) {
    config["vocab_size_per_layer_input"] = table->matrix.outputs;
  }
  decoder.root.within("model").rename({{"per_layer_token_embd", "embed_tokens_per_layer"},
                                       {"per_layer_model_proj", "per_layer_model_projection"},
                                       {"per_layer_proj_norm", "per_layer_projection_norm"}});
  for (int i = 0; i < decoder.num_layers; ++i) rename_gemma_layer(decoder, decoder.layer(i));
}

}  // namespace moraine::gguf
