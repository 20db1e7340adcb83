#include "graph/graph.h"

namespace moraine {

std::vector<MatrixId> matrices_multiplied(const Node& node) {
  if (const auto* linear = std::get_if<op::Linear>(&node.op)) return {linear->matrix};
  if (const auto* grouped = std::get_if<op::GroupedLinear>(&node.op)) return grouped->matrices;
  if (const auto* heads = std::get_if<op::HeadLinear>(&node.op)) return heads->matrices;
  return {};
}

int64_t weight_bytes(const Graph& graph) {
  int64_t bytes = 0;
  for (MatrixId id = 0; id < std::ssize(graph.matrices); ++id) {
    if (!graph.borrowed.contains(id)) bytes += matrix_bytes(graph.matrices[id]);
  }
  return bytes;
}

int64_t cache_bytes_per_token(const Graph& graph, Element element) {
  int64_t bytes = 0;
  for (const CacheSpec& cache : graph.caches) {
    const int64_t num_tensors = cache.latent_rank ? 1 : 2;
    bytes += num_tensors * cache.width() * element_bytes(cache.element(element));
  }
  return bytes;
}

int64_t state_bytes(const Graph& graph) {
  int64_t floats = 0;
  for (const StateSpec& state : graph.states) {
    floats += state.num_heads * (int64_t{state.key_dim} * state.value_dim + state.history_floats());
  }
  return floats * element_bytes(Element::f32);
}

}  // namespace moraine
