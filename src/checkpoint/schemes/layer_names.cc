#include "checkpoint/schemes/layer_names.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>

namespace moraine::schemes {
namespace {

// Between dots, so that parts match whole. Lists leave out the wrapper of a language model as often as not.
std::string dotted(std::string_view name) {
  constexpr std::string_view kWrapper = ".language_model";
  std::string text = fmt::format(".{}.", name);
  if (const size_t at = text.find(kWrapper); at != std::string::npos && name != kWrapper.substr(1)) {
    text.erase(at, kWrapper.size());
  }
  return text;
}

}  // namespace

bool is_table(std::string_view layer) {
  static const ModuleList tables(
      {"embed", "embed_tokens", "embed_tokens_per_layer", "tok_emb", "ngram_embedding"});
  return tables.contains(layer);
}

bool is_projection(std::string_view layer) {
  static const ModuleList others(
      {// Output heads, and what joins the inputs of a draft head.
       "lm_head", "head", "rot", "eh_proj", "mtp.fc", "fc_embedding", "fc_hidden",
       // Routers and gates.
       "gate", "router", "shared_expert_gate", "in_proj_a", "in_proj_b", "in_proj_ba", "b_proj", "f_a_proj",
       "f_b_proj", "g_a_proj", "g_b_proj", "weights_proj",
       // What mixes residual streams, or feeds them in each layer.
       "input_mix_weight_down", "input_mix_weight_up", "block_inject_weight", "per_layer_input_gate",
       "per_layer_projection", "per_layer_model_projection",
       // What pools keys.
       "compressor.wkv", "compressor.wgate", "compressor.kv_proj", "compressor.gate_proj", "indexer.kv_proj",
       "indexer.gate_proj",
       // Encoders.
       "visual", "vision_tower", "mm_projector", "embed_vision", "audio_tower", "embed_audio"});
  return !is_table(layer) && !others.contains(layer);
}

bool is_routed_expert(std::string_view layer) { return layer.find(".experts.") != std::string_view::npos; }

ModuleList::ModuleList(const std::vector<std::string>& modules) {
  for (const std::string& module : modules) {
    if (module.find('*') == std::string::npos) {
      plain_.insert(dotted(module));
    } else {
      patterns_.push_back(fmt::format("*{}*", dotted(module)));
    }
  }
}

bool ModuleList::contains(std::string_view layer) const {
  const std::string name = dotted(layer);
  for (size_t first = 0; first != std::string::npos; first = name.find('.', first + 1)) {
    for (size_t last = name.find('.', first + 1); last != std::string::npos;
         last = name.find('.', last + 1)) {
      if (plain_.contains(std::string_view(name).substr(first, last + 1 - first))) return true;
    }
  }
  return std::ranges::any_of(
      patterns_, [&](const std::string& pattern) { return fnmatch(pattern.c_str(), name.c_str(), 0) == 0; });
}

}  // namespace moraine::schemes
