#include "engine/runner.h"

namespace moraine {

Runner::Runner(Program& program, std::span<const int> capture_sizes, int block_size)
    : program_(program), block_size_(block_size) {
  for (const int size : capture_sizes) plans_[size] = program.capture(size);
}

ResultRows Runner::run(std::span<const Chunk> chunks) {
  const Step step = describe(chunks);
  const auto plan = plans_.lower_bound(step.num_rows(Rows::tokens));
  if (plan == plans_.end()) {
    ++num_eager_steps_;
    return program_.eager().run(step)[0];
  }
  ++num_replays_[plan->first];
  return plan->second->run(step)[0];
}

Step Runner::describe(std::span<const Chunk> chunks) {
  tokens_.clear();
  positions_.clear();
  slots_.clear();
  sequences_.clear();
  output_rows_.clear();
  for (const auto& [sequence, positions, output_positions] : chunks) {
    const auto first_row = static_cast<int>(tokens_.size());
    sequences_.push_back({{first_row, first_row + positions.size()}, sequence->blocks});
    for (int position = positions.begin; position < positions.end; ++position) {
      if (position >= output_positions.begin) output_rows_.push_back(static_cast<int>(tokens_.size()));
      tokens_.push_back(sequence->tokens[position]);
      positions_.push_back(position);
      slots_.push_back(sequence->blocks[position / block_size_] * block_size_ + position % block_size_);
    }
  }
  return {tokens_, positions_, slots_, sequences_, output_rows_};
}

}  // namespace moraine
