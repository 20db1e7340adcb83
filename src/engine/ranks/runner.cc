#include "engine/ranks/runner.h"

namespace moraine {

Runner::Runner(std::unique_ptr<Program> program, std::span<const int> graph_sizes, int block_size)
    : program_(std::move(program)), block_size_(block_size) {
  for (const int size : graph_sizes) plans_[size] = program_->capture(size);
}

Step Runner::step_for(const StepOrder& order) {
  const Batch& batch = order.batch;
  slots_.clear();
  sequences_.clear();
  for (const Batch::Run& run : batch.runs) {
    const std::span blocks = std::span(batch.blocks).subspan(run.blocks.begin, run.blocks.size());
    sequences_.push_back({run.rows, blocks, run.state});
    for (const int position : std::span(batch.positions).subspan(run.rows.begin, run.rows.size())) {
      slots_.push_back(blocks[position / block_size_] * block_size_ + position % block_size_);
    }
  }
  return {.tokens = batch.tokens,
          .positions = batch.positions,
          .slots = slots_,
          .sequences = sequences_,
          .output_rows = batch.output_rows,
          .dispatch_method = order.dispatch_method,
          .rope_positions = batch.rope_positions,
          .state_saves = batch.state_saves};
}

}  // namespace moraine
