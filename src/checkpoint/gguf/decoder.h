#pragma once

#include <string>
#include <string_view>

#include "checkpoint/gguf/translation.h"

namespace moraine::gguf {

// What most architectures have in common. Making one reads the sizes and the rope that all of them state, and
// renames the embeddings, the last norm and the head.
class Decoder {
 public:
  Decoder(Translation& translation, std::string_view model_type);

  // With transformers' usual names, to which a draft head counts as further layers.
  Place layer(int index) const;
  Place layer(int index, std::string new_prefix) const;

  // For grouped-query attention. Returns the size of a head.
  int read_heads();
  void read_rotary_part(int head_dim);
  void read_mrope_sections();
  void read_experts(std::string_view size_key = "moe_intermediate_size");

  // `query_copies` is 2 where each query has a gate.
  static void split_qkv(const Place& layer, int query_copies = 1);

  static void rename_attention(const Place& layer);
  static void rename_norms(const Place& layer, std::string_view second_norm);
  static void rename_mlp(const Place& layer);
  void rename_experts(const Place& block) const;  // not the router

  Translation& translation;
  Metadata& metadata;
  Json& config;
  Place root;
  int num_blocks;
  int num_layers;  // without the draft heads
  int num_experts;

 private:
  void read_rope();
  void read_yarn(Json& rope);
};

// One for each of llama.cpp's architectures that moraine has a family for.
void llama(Translation& translation);
void granite_moe(Translation& translation);
void qwen2(Translation& translation);
void qwen3(Translation& translation);
void qwen3_moe(Translation& translation);
void qwen3_vl(Translation& translation);
void qwen3_vl_moe(Translation& translation);
void gpt_oss(Translation& translation);
void minimax_m2(Translation& translation);
void gemma4(Translation& translation);

void qwen3_next(Translation& translation);
void qwen3_5(Translation& translation);
void qwen3_5_moe(Translation& translation);
void qwen4_exp(Translation& translation);

void deepseek2(Translation& translation);
void deepseek_v32(Translation& translation);
void deepseek_v4(Translation& translation);
void glm4_moe(Translation& translation);
void glm_dsa(Translation& translation);
void glm5_next(Translation& translation);

// Llama 3 and Gemma 4 have a tensor that each frequency is divided by.
void take_frequency_factors(Decoder& decoder, Json& rope);

// A state decays at the rate exp(A_log), and the file has minus that.
void restore_log_rates(const Place& layer);

}  // namespace moraine::gguf
