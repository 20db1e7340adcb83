#pragma once

#include <map>
#include <vector>

#include "graph/graph.h"

// Cutting a lowered graph into pipeline stages, which run one after another on ranks of their own.
namespace moraine {

namespace ports {
// A stage's result for every token, and the next one's input: all values that cross, side by side.
inline constexpr const char* kIntermediates = "intermediate_tensors";
}  // namespace ports

// A place between two layers across which no cache is shared, and only a row for each token is needed.
struct Cut {
  int layer = 0;  // that comes after it
  int node = 0;
  int width = 0;  // of what crosses
};

// In their order. All shards of a model have the same layers and widths.
std::vector<Cut> find_cuts(const Graph& graph);

// Leaves only the nodes from one cut to another, or from the start or to the end, and only the weights and
// caches that those use. Returns the new ids of the matrices that are left.
std::map<MatrixId, MatrixId> keep_stage(Graph& graph, Range nodes);

}  // namespace moraine
