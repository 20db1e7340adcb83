#include "device/cuda/trial.h"

#include <algorithm>

namespace moraine::testing {
namespace {

// What a Step points into.
struct OwnedStep {
  // Sequence s has the state slot s.
  void add(const Trial& trial, int sequence, int first_token, Range taken, std::span<const int> blocks) {
    sequences.push_back(
        {Range{0, taken.size()} + static_cast<int>(tokens.size()), blocks, taken.begin > 0 ? sequence : -1});
    for (int position = taken.begin; position < taken.end; ++position) {
      const int token = first_token + position;
      tokens.push_back(token);
      positions.push_back(position);
      slots.push_back(blocks[position / trial.block_size] * trial.block_size + position % trial.block_size);
      saves.push_back(position + 1 == taken.end ? sequence : -1);
      std::copy_n(trial.input.begin() + token * trial.input_width, trial.input_width,
                  std::back_inserter(input));
      if (!trial.rope_positions.empty()) rope_positions.push_back(trial.rope_positions[token]);
      if (!trial.picture_rows.empty()) picture_rows.push_back(trial.picture_rows[token]);
    }
  }

  Step view() const {
    return {.tokens = tokens,
            .positions = positions,
            .slots = slots,
            .sequences = sequences,
            .input = input,
            .rope_positions = rope_positions,
            .picture_rows = picture_rows,
            .state_saves = saves};
  }

  std::vector<int> tokens, positions, slots, saves;
  std::vector<StepSequence> sequences;
  std::vector<float> input;
  std::vector<std::array<int, 3>> rope_positions;
  std::vector<const float*> picture_rows;
};

}  // namespace

Trial::Trial(GraphBuilder& builder, Value result, std::vector<int> lengths, Random& random, float deviation)
    : graph(std::move(builder).finish({result})), lengths(std::move(lengths)) {
  quantize_inputs(graph);
  for (const Node& node : graph.nodes) {
    if (holds_alternative<op::Input>(node.op)) input_width = graph.type(node.outputs[0]).width;
  }
  input = random.floats(num_tokens() * input_width, deviation);
}

std::vector<float> Trial::run(Device& device, int chunk, bool is_captured) const {
  constexpr int kSpareRows = 3;
  const int num_sequences = static_cast<int>(lengths.size());
  const int longest = std::ranges::max(lengths);
  const int blocks_each = ceil_div(longest, block_size);
  std::vector<std::vector<int>> blocks(num_sequences);  // interleaved, and backwards
  for (int block = num_sequences * blocks_each - 1; block >= 0; --block) {
    blocks[block % num_sequences].push_back(block);
  }
  int num_rows = is_captured ? kSpareRows : 0;
  for (const int length : lengths) num_rows += std::min(length, chunk);

  const auto program = device.load(graph, {.num_tokens = num_rows,
                                           .num_blocks = num_sequences * blocks_each,
                                           .block_size = block_size,
                                           .cache_element = cache_element,
                                           .num_states = num_sequences});
  const std::unique_ptr<Plan> captured = is_captured ? program->capture(num_rows) : nullptr;
  const int width = graph.type(graph.results[0]).width;
  std::vector<float> results(num_tokens() * width);
  for (int first = 0; first < longest; first += chunk) {
    OwnedStep step;
    for (int sequence = 0, first_token = 0; sequence < num_sequences; first_token += lengths[sequence++]) {
      const Range taken{first, std::min(first + chunk, lengths[sequence])};
      if (taken.size() > 0) step.add(*this, sequence, first_token, taken, blocks[sequence]);
    }
    const ResultRows rows = (is_captured ? *captured : program->eager()).run(step.view())[0];
    for (int row = 0; row < std::ssize(step.tokens); ++row) {
      std::ranges::copy(rows[row], &results[step.tokens[row] * width]);
    }
  }
  return results;
}

}  // namespace moraine::testing
