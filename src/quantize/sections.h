#pragma once

#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace moraine {

// The ops of a graph from one block's first matrix to that of the next, as a graph that runs by itself. So a
// model can run with the weights of one block in memory. The values here are those of the whole graph.
struct Section {
  static constexpr const char* kCarried = "carried";
  static std::string result_name(Value value) { return std::to_string(static_cast<int>(value)); }

  Graph graph;
  std::vector<Value> carried;  // from earlier sections, side by side in the input kCarried
  std::vector<Value> results;  // that are wanted, or that later sections carry
  std::set<Value> left;        // what later sections carry, from this one or from before it
};

// Those that it takes to compute the `wanted` values, which are floats with a row for each token.
std::vector<Section> cut_into_sections(const Graph& whole, const std::set<Value>& wanted);

}  // namespace moraine
