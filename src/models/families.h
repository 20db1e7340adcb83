#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "checkpoint/config.h"
#include "layers/attention.h"
#include "layers/mlp.h"
#include "layers/moe.h"
#include "layers/norm.h"
#include "layers/rope.h"
#include "layers/vocabulary.h"

// Each family builds its graph from tokens to logits. families.cc has the table of them.
namespace moraine::families {

struct Encoder {
  Value image_embeds;
  int merge_size = 1;  // a token stands for a square of patches with this side
};

struct Outputs {
  Value logits;

  // In a family with draft heads: the hidden states that a head reads, and what builds a head in a graph of
  // its own.
  std::optional<Value> hidden;
  std::function<Outputs(const Scope& root)> draft;
  std::vector<std::string> draft_tensor_prefixes;  // unless heads are stored as model.layers after the last

  // In a family that reads images: what builds the checkpoint's encoder in a graph of its own, if it has one.
  std::function<Encoder(const Scope& root)> encoder;
  std::string encoder_tensor_prefix;

  std::optional<int> max_positions;  // in a family with several ropes
};

struct Traits {
  bool is_multimodal = false;          // its config may keep the language model's under "text_config"
  bool checks_own_activation = false;  // otherwise "hidden_act" must be silu
};

struct Family {
  std::string_view name;
  std::string_view architecture;  // without "ForCausalLM" or "ForConditionalGeneration"
  std::string_view model_type;    // without "_text"
  Outputs (*build)(const Scope& root, const Config& config);
  Traits traits;
};

// By "architectures" and "model_type". Either may be left out, but neither may name something else, or this
// throws an Error. A decoder that `scores` by its logits may be called a classifier, as in vLLM.
const Family& family_of(const Config& config, bool scores);

Outputs llama(const Scope& root, const Config& config);
Outputs qwen2(const Scope& root, const Config& config);
Outputs qwen3(const Scope& root, const Config& config);
Outputs qwen3_moe(const Scope& root, const Config& config);
Outputs mixtral(const Scope& root, const Config& config);
Outputs granite_moe(const Scope& root, const Config& config);
Outputs deepseek_v2(const Scope& root, const Config& config);
Outputs deepseek_v3(const Scope& root, const Config& config);
Outputs glm4_moe(const Scope& root, const Config& config);
Outputs qwen3_vl(const Scope& root, const Config& config);
Outputs qwen3_vl_moe(const Scope& root, const Config& config);
Outputs qwen3_5(const Scope& root, const Config& config);
Outputs qwen3_5_moe(const Scope& root, const Config& config);
Outputs qwen3_next(const Scope& root, const Config& config);
Outputs qwen4(const Scope& root, const Config& config);
Outputs qwen4_moe(const Scope& root, const Config& config);
Outputs gpt_oss(const Scope& root, const Config& config);
Outputs gemma4(const Scope& root, const Config& config);
Outputs gemma4_unified(const Scope& root, const Config& config);
Outputs minimax_m2(const Scope& root, const Config& config);
Outputs deepseek_v32(const Scope& root, const Config& config);
Outputs glm_moe_dsa(const Scope& root, const Config& config);
Outputs kimi_k25(const Scope& root, const Config& config);
Outputs deepseek_v4(const Scope& root, const Config& config);
Outputs glm5_next(const Scope& root, const Config& outer);

}  // namespace moraine::families
