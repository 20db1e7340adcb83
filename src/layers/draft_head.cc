#include "layers/draft_head.h"

#include "base/error.h"
#include "layers/linear.h"

namespace moraine {
namespace {

constexpr int kMaxDraftLayers = 1024;

std::string layer_after_last(const Config& config, int index) {
  return fmt::format("model.layers.{}.", config.size("num_hidden_layers") + index);
}

int num_draft_layers(const Config& config, const Weights& weights) {
  const int found = weights.contains(layer_after_last(config, 0) + "eh_proj.weight") ? 1 : 0;
  return std::min(config.get("num_nextn_predict_layers", config.get("num_mtp_layers", found)),
                  kMaxDraftLayers);
}

int num_mtp_layers(const Config& config) {
  return std::min(config.get("mtp_num_hidden_layers", 1), kMaxDraftLayers);
}

void require_head(const Scope& head, std::string_view count_key, int count, std::string_view tensor) {
  const auto no_head = [&](const std::string& reason) {
    return Error(
        "the checkpoint has no MTP head in {}: {}. Use a release that has that layer, choose the method "
        "\"ngram\", or leave out --speculative-config",
        head.prefix, reason);
  };
  if (count <= 0) throw no_head(fmt::format("\"{}\" in config.json is absent or 0", count_key));
  if (head.weights.lacks(head.name(tensor))) throw no_head(head.name(tensor) + " is not among its tensors");
}

}  // namespace

std::vector<std::string> draft_tensor_prefixes(const Config& config, const Weights& weights) {
  const int count = num_draft_layers(config, weights);
  if (count <= 0) return {};
  std::vector<std::string> prefixes(count + 1, kDraftRotation);
  for (int i = 0; i < count; ++i) prefixes[i] = layer_after_last(config, i);
  return prefixes;
}

Scope draft_layer(const Scope& root, const Config& config) {
  Scope layer = root / "model.layers" / config.size("num_hidden_layers");
  require_head(layer, "num_nextn_predict_layers", num_draft_layers(config, root.weights), "eh_proj.weight");
  return layer;
}

std::vector<std::string> mtp_tensor_prefixes(const Config& config) {
  std::vector<std::string> prefixes = {"mtp.", kDraftRotation};
  for (int i = 1; i < num_mtp_layers(config); ++i) prefixes.push_back(fmt::format("mtp.layers.{}.", i));
  return prefixes;
}

Scope mtp_scope(const Scope& root, const Config& config) {
  Scope head = root / "mtp";
  require_head(head, "mtp_num_hidden_layers", num_mtp_layers(config), "fc.weight");
  if (config.get("mtp_use_dedicated_embeddings", false)) {
    config.reject("mtp_use_dedicated_embeddings",
                  "is not supported; choose the method \"ngram\", or leave out --speculative-config");
  }
  head.layer = config.size("num_hidden_layers");  // what its experts' load is counted under
  return head;
}

Value draft_input(const Scope& root, const Scope& head, Value embeddings, const NormSpec& norms,
                  const DraftInputNames& names) {
  GraphBuilder& graph = root.graph;
  const int width = graph.width(embeddings);
  Value hidden = graph.input(ports::kHiddenStates, width);
  if (root.contains(kDraftRotation)) {
    hidden = column_parallel_linear(root, hidden, MatrixRole::draft_input, {"rot", width});
  }
  const Value joined = graph.concat(
      {norm(head / names.embedding_norm, embeddings, norms), norm(head / names.hidden_norm, hidden, norms)});
  return column_parallel_linear(head, joined, MatrixRole::draft_input, {names.projection, width});
}

}  // namespace moraine
