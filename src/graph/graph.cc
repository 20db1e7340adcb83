#include "graph/graph.h"

#include <algorithm>
#include <set>

#include "base/error.h"

namespace moraine {
namespace {

template <typename Port>
int find_port(const std::vector<Port>& ports, std::string_view name, const char* kind) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found == ports.end()) throw Error("the graph has no {} \"{}\"", kind, name);
  return static_cast<int>(found - ports.begin());
}

int64_t entry_bytes(const CacheSpec& cache, Element usual) {
  return int64_t{cache.values_per_entry()} * element_bytes(cache.element(usual)) +
         int64_t{cache.num_heads} * cache.step_bytes_per_head(usual);
}

}  // namespace

InputId Graph::find_input(std::string_view name) const { return find_port(inputs, name, "input"); }

int Graph::find_result(std::string_view name) const { return find_port(results, name, "result"); }

int64_t lora_bytes(const Graph& graph) {
  int64_t bytes = 0;
  for (const Node& node : graph.nodes) {
    const auto* lora = std::get_if<op::Lora>(&node.op);
    if (lora == nullptr) continue;
    for (const std::vector<LoraTerm>& of_expert : lora->terms) {
      for (const LoraTerm& term : of_expert) bytes += matrix_bytes(term.a) + matrix_bytes(term.b);
    }
  }
  return bytes;
}

int64_t weight_bytes(const Graph& graph) {
  int64_t bytes = lora_bytes(graph);
  for (MatrixId id = 0; id < std::ssize(graph.matrices); ++id) {
    if (!graph.borrowed.contains(id)) bytes += matrix_bytes(graph.matrices[id]);
  }
  return bytes;
}

std::vector<Retention> retentions_of(const Graph& graph) {
  std::set<Retention> groups;
  for (const CacheSpec& cache : graph.caches) groups.insert(cache.retention());
  if (!graph.states.empty()) groups.insert(kRecurrent);
  return {groups.begin(), groups.end()};
}

int64_t block_bytes(const Graph& graph, Retention group, int block_size, Element element) {
  int64_t bytes = 0;
  for (const CacheSpec& cache : graph.caches) {
    if (cache.retention() == group) {
      bytes += group.entries_per_block(block_size) * entry_bytes(cache, element);
    }
  }
  for (const StateSpec& state : graph.states) {
    if (group == kRecurrent) bytes += state.floats() * element_bytes(Element::f32);
  }
  return bytes;
}

int64_t cache_bytes_per_token(const Graph& graph, Element element) {
  const bool all_slide =
      std::ranges::all_of(graph.caches, [](const CacheSpec& cache) { return cache.window.has_value(); });
  int64_t bytes = 0;
  for (const CacheSpec& cache : graph.caches) {
    if (all_slide || !cache.window) bytes += ceil_div(entry_bytes(cache, element), cache.compress_ratio);
  }
  return bytes;
}

}  // namespace moraine
