#include "graph/graph.h"

namespace moraine {

std::vector<MatrixId> matrices_multiplied(const Node& node) {
  if (const auto* linear = std::get_if<op::Linear>(&node.op)) return {linear->matrix};
  if (const auto* grouped = std::get_if<op::GroupedLinear>(&node.op)) return grouped->matrices;
  return {};
}

int64_t weight_bytes(const Graph& graph) {
  int64_t bytes = 0;
  for (const Matrix& matrix : graph.matrices) bytes += matrix_bytes(matrix);
  return bytes;
}

int64_t cache_bytes_per_token(const Graph& graph, Element element) {
  int64_t bytes = 0;
  for (const CacheSpec& cache : graph.caches) {
    bytes += int64_t{2} * cache.width() * element_bytes(cache.int8 ? Element::int8 : element);
  }
  return bytes;
}

}  // namespace moraine
