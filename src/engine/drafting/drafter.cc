#include "engine/drafting/drafter.h"

#include <algorithm>
#include <utility>

namespace moraine {

Drafts Drafter::draft(std::span<const Batch> batches) {
  const Clock::time_point began = std::exchange(last_round_ended_, Clock::now());
  DraftPrice::Round round{.seconds = std::chrono::duration<double>(last_round_ended_ - began).count()};
  int num_drafting = 0;
  bool has_prompt = false;
  for (const Batch& batch : batches) {
    for (const Chunk& chunk : batch) {
      ++round.num_sequences;
      round.num_drafts += static_cast<int>(chunk.drafts.size());
      num_drafting += max_drafts(chunk) > 0 ? 1 : 0;
      has_prompt |= chunk.positions.begin < std::ssize(chunk.sequence->request.prompt) ||
                    chunk.positions.size() > 1 + std::ssize(chunk.drafts);
    }
  }
  if (has_prompt) round.num_sequences = 0;
  if (is_adaptive_) price_.record(round);
  return draft_at(batches, price_.next(num_drafting));
}

int Drafter::max_drafts(const Chunk& chunk) {
  const Sequence& sequence = *chunk.sequence;
  const bool is_decoding = sequence.num_generated() > 0 && chunk.positions.end >= sequence.num_tokens() - 1;
  return is_decoding ? std::max(sequence.num_tokens_left() - 1, 0) : 0;
}

}  // namespace moraine
