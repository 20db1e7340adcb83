#pragma once

#include <numeric>
#include <vector>

#include "device/ops/random_graphs.h"
#include "device/ops/runner.h"

namespace moraine::testing {

// How the tokens of a trial are cut into steps.
struct Pace {
  int chunk = 1;                  // tokens of every sequence; or images
  std::optional<int> spare_rows;  // of a captured plan; the plan is eager without
};

// A graph, and some sequences to put through it. Their tokens are numbered from 0, straight through.
struct Trial {
  // A part of one sequence.
  struct Piece {
    int sequence = 0;
    Range positions;
  };

  // The graph's input kInput, if it has that, gets random rows.
  Trial(GraphBuilder& builder, Value result, std::vector<int> lengths, Random& random, float deviation = 1);

  // Each sequence is an image with so many columns of patches.
  void lay_out_patches(const std::vector<int>& columns);

  int num_tokens() const { return std::reduce(lengths.begin(), lengths.end()); }

  // Gives each sequence blocks of its own, and a recurrent state.
  Capacity capacity(int num_rows) const;
  std::vector<int> block_table(int group, int sequence) const;

  // Returns a row of the result for each token. It is empty if the result has none for that.
  Table run(const Target& target, Pace pace) const;
  Table run(const Target& target) const { return run(target, {num_tokens()}); }

  // One step of that, which fills in its own rows.
  void run_step(Runner& runner, const std::vector<Piece>& pieces, Table& results) const;

  Graph graph;
  std::vector<int> lengths;
  bool are_images = false;  // which no step cuts
  int output_stride = 1;    // the tokens whose number it divides are outputs
  int block_size = 16;
  Element cache_element = Element::f32;

  int input_width = 0;
  std::vector<float> input;

  // These are bound unless they are empty.
  std::vector<int> mrope_positions;  // three for each token
  std::vector<int> lora_ids;         // one for each
  std::vector<float> image_embeds;
  std::vector<int> image_row_of_token;
};

}  // namespace moraine::testing
