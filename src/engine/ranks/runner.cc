#include "engine/ranks/runner.h"

namespace moraine {

Runner::Runner(std::unique_ptr<Program> program, std::span<const int> graph_sizes, int block_size)
    : program_(std::move(program)), block_size_(block_size) {
  for (const int size : graph_sizes) plans_[size] = program_->capture(size);
}

std::span<const ResultRows> Runner::run(const StepOrder& order, std::span<const float> input,
                                        std::span<const float* const> picture_rows) {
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
  Plan& plan = order.graph_size ? *plans_.at(*order.graph_size) : program_->eager();
  return plan.run({.tokens = batch.tokens,
                   .positions = batch.positions,
                   .slots = slots_,
                   .sequences = sequences_,
                   .output_rows = batch.output_rows,
                   .input = input,
                   .dispatch_method = order.dispatch_method,
                   .rope_positions = batch.rope_positions,
                   .picture_rows = picture_rows,
                   .state_saves = batch.state_saves});
}

}  // namespace moraine
