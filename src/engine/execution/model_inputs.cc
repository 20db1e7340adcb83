#include "engine/execution/model_inputs.h"

#include "engine/execution/image_inputs.h"

namespace moraine {
namespace {

// Without `saves_state`, no recurrent state is touched.
void add_tables(Step& step, const Capacity& capacity, const Chunk& chunk, Range positions, bool saves_state) {
  step.caches.resize(chunk.blocks.size());
  for (size_t group = 0; const auto& [table, saves] : chunk.blocks) {
    BlockTables& tables = step.caches[group];
    if (capacity.cache_groups[group++].retention.is_paged()) {
      tables.add_paged(table, positions, capacity.block_size);
    } else {
      tables.add_recurrent(table[0], saves_state ? saves : std::vector(positions.size(), BlockTables::kNone));
    }
  }
}

}  // namespace

WorkerInput worker_input(const Batch& batch, const Capacity& capacity) {
  WorkerInput input;
  std::vector<Token> tokens;
  for (const Chunk& chunk : batch) {
    const Sequence& sequence = *chunk.sequence;
    const auto first = sequence.tokens().begin() + chunk.positions.begin;
    tokens.assign(first, first + (chunk.positions.size() - std::ssize(chunk.drafts)));
    tokens.insert(tokens.end(), chunk.drafts.begin(), chunk.drafts.end());
    input.step.add_sequence(tokens, chunk.positions.begin, chunk.output_positions.size());
    add_tables(input.step, capacity, chunk, chunk.positions, /*saves_state=*/true);
    add_images(input, sequence.request, chunk.positions.begin);
    sequence.add_sample_requests(chunk.output_positions, chunk.drafts, input.samples);
  }
  return input;
}

void add_draft_rows(WorkerInput& input, const Capacity& capacity, const Chunk& chunk,
                    std::span<const Token> tokens, int first_position) {
  input.step.add_sequence(tokens, first_position, 0);
  add_tables(input.step, capacity, chunk, Range{0, static_cast<int>(tokens.size())} + first_position,
             /*saves_state=*/false);
  add_images(input, chunk.sequence->request, first_position + 1);
}

}  // namespace moraine
