#include "checkpoint/lora/module_names.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace moraine::lora {
namespace {

// Runs of whole parts of a name, each with what it is called in a key. They apply in this order.
constexpr auto kSynonyms = std::to_array<std::pair<std::string_view, std::string_view>>({
    {".base_model.", "."},
    {".base_layer.", "."},
    {".model.", "."},
    {".language_model.", "."},
    {".bert.", "."},
    {".roberta.", "."},
    {".block_sparse_moe.", ".mlp."},
    {".router.layer.", ".router."},
    {".forget_gate.", "."},
    {".w1.", ".gate_proj."},
    {".w2.", ".down_proj."},
    {".w3.", ".up_proj."},
    // DeepSeek-V4's own.
    {".attn.", ".self_attn."},
    {".ffn.", ".mlp."},
    {".wq_a.", ".q_a_proj."},
    {".wq_b.", ".q_b_proj."},
    {".wkv.", ".kv_proj."},
    {".wgate.", ".gate_proj."},
    {".wo_a.", ".o_a_proj."},
    {".wo_b.", ".o_b_proj."},
    {".compressor.indexer.", ".indexer."},
    {".indexer.compressor.", ".indexer."},
    {".indexer.scorer.", ".indexer."},
    {".embed.", ".embed_tokens."},
});

}  // namespace

std::string layer_key(std::string_view name) {
  std::string key = "." + std::string(name) + ".";
  for (const auto& [other, usual] : kSynonyms) {
    for (size_t at = key.find(other); at != std::string::npos; at = key.find(other, at)) {
      key.replace(at, other.size(), usual);
    }
  }
  if (key.ends_with(".weight.")) key.resize(key.rfind("weight."));
  return key.substr(1, std::max<size_t>(key.size(), 2) - 2);
}

bool is_in_tower(std::string_view key) {
  constexpr auto kTowers = std::to_array<std::string_view>(
      {"visual.", "vision_", "audio_", "embed_vision.", "embed_audio.", "mm_projector.", "multi_modal_"});
  return std::ranges::any_of(kTowers, [key](std::string_view tower) { return key.starts_with(tower); });
}

std::optional<StackedLayer> place_in_stack(std::string_view key) {
  constexpr std::string_view kStack = ".experts.";
  constexpr auto kProjections = std::to_array<std::string_view>({".gate_proj", ".up_proj", ".down_proj"});
  const size_t at = key.rfind(kStack);
  if (at == std::string_view::npos) return std::nullopt;
  StackedLayer layer{std::string(key.substr(0, at + kStack.size() - 1))};
  const char* rest = std::from_chars(key.begin() + at + kStack.size(), key.end(), layer.expert).ptr;
  const auto* found = std::ranges::find(kProjections, std::string_view(rest, key.end()));
  if (found == kProjections.end()) return std::nullopt;
  layer.projection = static_cast<StackedLayer::Projection>(found - kProjections.begin());
  return layer;
}

}  // namespace moraine::lora
