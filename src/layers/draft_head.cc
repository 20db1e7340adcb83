#include "layers/draft_head.h"

#include "base/error.h"
#include "layers/linear.h"

namespace moraine {
namespace {

constexpr int kMaxDraftLayers = 1024;

Scope layer_after_last(const Scope& body, const Config& config, int index) {
  return body / "layers" / (config.size("num_hidden_layers") + index);
}

int num_draft_layers(const Scope& body, const Config& config) {
  const int found = layer_after_last(body, config, 0).contains("eh_proj.weight") ? 1 : 0;
  return std::min(config.get("num_nextn_predict_layers", config.get("num_mtp_layers", found)),
                  kMaxDraftLayers);
}

int num_mtp_layers(const Config& config) {
  return std::min(config.get("mtp_num_hidden_layers", config.get("num_mtp_layers", 1)), kMaxDraftLayers);
}

Value project_each_stream(const Scope& scope, std::string_view name, Value streams, int width) {
  GraphBuilder& graph = scope.graph;
  const std::vector<MatrixId> matrices = add_matrices(
      graph, scope.recipe({scope.weights.matrix(scope.name(name), {width, width})}, MatrixRole::draft_input));
  std::vector<Value> parts;
  for (int first = 0; first < graph.width(streams); first += width) {
    parts.push_back(linear(graph, graph.pick(streams, {{first, first + width}}), matrices));
  }
  return graph.concat(std::move(parts));
}

Value target_hidden_states(const Scope& root, int width, int num_streams) {
  const Value hidden = root.graph.input(ports::kHiddenStates, num_streams * width);
  if (!root.contains(kDraftRotation)) return hidden;
  if (num_streams > 1) return project_each_stream(root, "rot", hidden, width);
  return column_parallel_linear(root, hidden, MatrixRole::draft_input, {"rot", width});
}

}  // namespace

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

std::vector<std::string> draft_tensor_prefixes(const Scope& body, const Config& config) {
  const int count = num_draft_layers(body, config);
  if (count <= 0) return {};
  std::vector<std::string> prefixes(count + 1, kDraftRotation);
  for (int i = 0; i < count; ++i) prefixes[i] = layer_after_last(body, config, i).name("");
  return prefixes;
}

Scope draft_layer(const Scope& body, const Config& config) {
  Scope layer = layer_after_last(body, config, 0);
  require_head(layer, "num_nextn_predict_layers", num_draft_layers(body, config), "eh_proj.weight");
  return layer;
}

std::vector<std::string> mtp_tensor_prefixes(const Config& config) {
  std::vector<std::string> prefixes = {"mtp.", kDraftRotation};
  for (int i = 1; i < num_mtp_layers(config); ++i) prefixes.push_back(fmt::format("mtp.layers.{}.", i));
  return prefixes;
}

Scope mtp_scope(const Scope& root, const Config& config, std::string_view tensor) {
  Scope head = root / "mtp";
  require_head(head, "mtp_num_hidden_layers", num_mtp_layers(config), tensor);
  if (config.get("mtp_use_dedicated_embeddings", false)) {
    config.reject("mtp_use_dedicated_embeddings",
                  "is not supported; choose the method \"ngram\", or leave out --speculative-config");
  }
  head.layer = config.size("num_hidden_layers");  // what its experts' load is counted under
  return head;
}

Value draft_streams(const Scope& root, const Scope& head, Value embeddings, int num_streams,
                    const NormSpec& norms, const DraftStreamNames& names) {
  GraphBuilder& graph = root.graph;
  const int width = graph.width(embeddings);
  const Value token = project_each_stream(head, names.embedding_projection,
                                          norm(head / names.embedding_norm, embeddings, norms), width);
  const Value hidden = group_norm(head / names.hidden_norm, target_hidden_states(root, width, num_streams),
                                  width, norms, names.has_gains_for_each);
  return graph.apply(op::Add{}, project_each_stream(head, names.hidden_projection, hidden, width),
                     graph.concat(std::vector(num_streams, token)));
}

Value draft_input(const Scope& root, const Scope& head, Value embeddings, const NormSpec& norms,
                  const DraftInputNames& names) {
  GraphBuilder& graph = root.graph;
  const int width = graph.width(embeddings);
  const Value hidden = target_hidden_states(root, width, 1);
  const Value joined = graph.concat(
      {norm(head / names.embedding_norm, embeddings, norms), norm(head / names.hidden_norm, hidden, norms)});
  return column_parallel_linear(head, joined, MatrixRole::draft_input, {names.projection, width});
}

}  // namespace moraine
