#pragma once

#include <array>
#include <numeric>
#include <vector>

#include "device/cpu/random_graphs.h"
#include "graph/device.h"
#include "graph/passes.h"

namespace moraine::testing {

// A graph, and some sequences to put through it. Their tokens are numbered from 0, straight through.
struct Trial {
  Trial(GraphBuilder& builder, Value result, std::vector<int> lengths, Random& random, float deviation = 1);

  int num_tokens() const { return std::reduce(lengths.begin(), lengths.end()); }

  // Each step takes up to `chunk` tokens of every sequence, eagerly or in a captured plan that has rows to
  // spare. Returns the result's rows, token by token.
  std::vector<float> run(Device& device, int chunk, bool is_captured) const;

  Graph graph;
  std::vector<int> lengths;
  int input_width = 0;
  std::vector<float> input;
  int block_size = 16;
  Element cache_element = Element::f32;

  // By token, or empty.
  std::vector<std::array<int, 3>> rope_positions;
  std::vector<const float*> picture_rows;
};

}  // namespace moraine::testing
