#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace moraine {

// Where the channels of an activation are made, such that a factor there is the same factor in the
// activation, and changes nothing else. It is a norm, or some rows of a matrix.
struct ChannelSource {
  const Norm* norm = nullptr;
  MatrixId matrix = 0;
  int first_row = 0;

  // Attention repeats each value head for a group of query heads.
  int head_dim = 1;
  int repeats = 1;

  size_t origin(size_t channel) const { return channel / head_dim / repeats * head_dim + channel % head_dim; }
};

// Follows channels back through the ops that are linear in them. Any other op ends the search.
class ChannelTracer {
 public:
  explicit ChannelTracer(const Graph& graph);

  const std::vector<const Node*>& readers(Value value) const { return readers_[static_cast<int>(value)]; }
  bool is_result(Value value) const;

  std::optional<ChannelSource> source_of(Value value) const;

 private:
  std::optional<ChannelSource> source_of(Value value, Range columns) const;
  std::optional<ChannelSource> source_behind(const Node& reader, int input, Range columns) const;
  std::optional<ChannelSource> values_behind(const Node& attention, CacheId cache) const;

  const Graph& graph_;
  std::vector<std::vector<const Node*>> readers_;  // by value
};

}  // namespace moraine
