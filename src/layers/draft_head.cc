#include "layers/draft_head.h"

#include "base/error.h"
#include "layers/linear.h"
#include "layers/norm.h"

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
  const auto no_head = [&](const std::string& reason) {
    return Error(
        "the checkpoint has no MTP head in {}: {}. Use a release that has that layer, choose the method "
        "\"ngram\", or leave out --speculative-config",
        layer.prefix, reason);
  };
  if (num_draft_layers(config, root.weights) <= 0) {
    throw no_head("\"num_nextn_predict_layers\" in config.json is absent or 0");
  }
  if (const std::string tensor = layer.name("eh_proj.weight"); root.weights.lacks(tensor)) {
    throw no_head(tensor + " is not among its tensors");
  }
  return layer;
}

Value draft_input(const Scope& root, const Scope& layer, Value embeddings, float norm_epsilon) {
  GraphBuilder& graph = root.graph;
  const int width = graph.width(embeddings);
  Value hidden = graph.input(width);
  if (root.contains(kDraftRotation))
    hidden = shared_linear(root, hidden, MatrixRole::draft_input, {"rot", width});
  const Value joined = graph.concat({graph.norm(embeddings, rms_norm(layer / "enorm", width, norm_epsilon)),
                                     graph.norm(hidden, rms_norm(layer / "hnorm", width, norm_epsilon))});
  return shared_linear(layer, joined, MatrixRole::draft_input, {"eh_proj", width});
}

}  // namespace moraine
