#include <algorithm>
#include <cmath>

#include "checkpoint/gguf/decoder.h"

// The architectures whose every layer is attention, then an MLP or experts.
namespace moraine::gguf {
namespace {

// The converter puts the two rows of each rotary pair next to each other.
void restore_rotary_halves(const Decoder& decoder, int head_dim) {
  for (int i = 0; i < decoder.num_blocks; ++i) {
    Decoder::split_qkv(decoder.layer(i));
    for (const char* name : {"attn_q", "attn_k"}) decoder.layer(i).swap_rows(name, {head_dim / 2, 2});
  }
}

struct PlainNames {
  std::string_view second_norm = "ffn_norm";
  std::string_view block = "mlp";
  std::string_view router = "gate";
};

void rename_plain_layers(const Decoder& decoder, const PlainNames& names = {}) {
  for (int i = 0; i < decoder.num_blocks; ++i) {
    const Place layer = decoder.layer(i);
    const Place block = layer.within(names.block);
    Decoder::rename_norms(layer, names.second_norm);
    Decoder::rename_attention(layer);
    Decoder::rename_mlp(layer);
    decoder.rename_experts(block);
    block.rename({{"ffn_gate_inp", names.router}, {"exp_probs_b.bias", "e_score_correction_bias"}});
  }
}

// The file does not say whether the weights of experts are renormalised. They are in all of Qwen's releases.
void plain_qwen(Translation& translation, std::string_view model_type, bool reads_images = false) {
  Decoder decoder(translation, model_type);
  decoder.read_heads();
  if (model_type.ends_with("moe")) {
    decoder.read_experts();
    decoder.config["norm_topk_prob"] = true;
    decoder.metadata.require("expert_weights_norm", 1);
    decoder.metadata.require("expert_shared_feed_forward_length", 0);
  } else {
    translation.copy({{"intermediate_size", "feed_forward_length"}});
  }
  if (reads_images) {
    decoder.read_mrope_sections();
    decoder.metadata.ignore({"n_deepstack_layers"});  // the encoder's file has them
  }
  rename_plain_layers(decoder);
}

}  // namespace

// Mixtral is a Llama with experts here.
void llama(Translation& translation) {
  Decoder decoder(translation, translation.metadata.size("expert_count", 0) > 0 ? "mixtral" : "llama");
  restore_rotary_halves(decoder, decoder.read_heads());
  take_frequency_factors(decoder, decoder.config["rope_parameters"]);
  if (decoder.num_experts > 0) {
    decoder.read_experts("intermediate_size");
  } else {
    translation.copy({{"intermediate_size", "feed_forward_length"}});
    decoder.config["mlp_bias"] = translation.has_any(".ffn_down.bias");
  }
  rename_plain_layers(decoder);
}

void granite_moe(Translation& translation) {
  Decoder decoder(translation, "granitemoe");
  Metadata& metadata = decoder.metadata;
  const int head_dim = decoder.read_heads();
  restore_rotary_halves(decoder, head_dim);
  take_frequency_factors(decoder, decoder.config["rope_parameters"]);
  decoder.read_experts("intermediate_size");
  metadata.require("expert_shared_feed_forward_length", 0);
  decoder.config.update(
      {{"attention_multiplier", metadata.number("attention.scale", 1 / std::sqrt(head_dim))},
       {"embedding_multiplier", metadata.number("embedding_scale", 1)},
       {"residual_multiplier", metadata.number("residual_scale", 1)},
       {"logits_scaling", metadata.number("logit_scale", 1)}});
  rename_plain_layers(decoder, {.block = "block_sparse_moe", .router = "router.layer"});
}

void qwen2(Translation& translation) { plain_qwen(translation, "qwen2"); }
void qwen3(Translation& translation) { plain_qwen(translation, "qwen3"); }
void qwen3_moe(Translation& translation) { plain_qwen(translation, "qwen3_moe"); }
void qwen3_vl(Translation& translation) { plain_qwen(translation, "qwen3_vl", /*reads_images=*/true); }
void qwen3_vl_moe(Translation& translation) {
  plain_qwen(translation, "qwen3_vl_moe", /*reads_images=*/true);
}

void gpt_oss(Translation& translation) {
  Decoder decoder(translation, "gpt_oss");
  decoder.read_heads();
  decoder.read_experts("intermediate_size");
  translation.copy({{"sliding_window", "attention.sliding_window"}});
  // Most files are older than this key, and both releases have it false.
  Json& rope = decoder.config["rope_parameters"];
  if (rope["rope_type"] == "yarn") rope.emplace("truncate", false);
  rename_plain_layers(decoder, {.second_norm = "post_attention_norm", .router = "router"});
}

void minimax_m2(Translation& translation) {
  constexpr int kSigmoid = 2;
  Decoder decoder(translation, "minimax_m2");
  decoder.read_heads();
  decoder.read_experts("intermediate_size");
  decoder.metadata.require("expert_gating_func", kSigmoid);
  rename_plain_layers(decoder);
}

}  // namespace moraine::gguf
