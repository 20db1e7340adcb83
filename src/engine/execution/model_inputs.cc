#include "engine/execution/model_inputs.h"

#include <algorithm>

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

// The text has just been added to the step. Its output row becomes the first that is pooled.
void add_whole_text(WorkerInput& input, const PoolingParams& pooling) {
  const int first_row = input.step.sequences.back().begin;
  input.step.output_rows.back() = first_row + pooling.first_pooled_token;
  if (std::ranges::all_of(pooling.token_types, [](int type) { return type == 0; })) return;
  auto& [values, row_of_token] = input.inputs[ports::kTokenTypes];
  row_of_token.resize(first_row, -1);
  for (const int type : pooling.token_types) {
    row_of_token.push_back(static_cast<int>(values.size()));
    values.push_back(type);
  }
}

// For the sequence that was added last.
void add_lora_id(WorkerInput& input, int lora_id) {
  if (lora_id == 0) return;
  auto& [ids, row_of_token] = input.inputs[ports::kLoraIds];
  row_of_token.resize(input.step.sequences.back().begin, -1);
  row_of_token.resize(input.step.num_tokens(), static_cast<int>(ids.size()));
  ids.push_back(lora_id);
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
    if (sequence.is_taken_whole()) add_whole_text(input, *sequence.request.pooling);
    add_lora_id(input, sequence.request.lora_id);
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
