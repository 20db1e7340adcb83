#pragma once

#include "graph/graph.h"

namespace moraine {

// How many of a value's first columns no result depends on, in the rows that a step wants no outputs for.
// Such are the last layer's queries, where most of a prompt only has to reach the cache.
int unwanted_columns(const Graph& graph, Value value);

inline bool only_outputs_are_read(const Graph& graph, Value value) {
  return unwanted_columns(graph, value) == graph.type(value).width;
}

}  // namespace moraine
