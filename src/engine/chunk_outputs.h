#pragma once

#include <optional>
#include <span>

#include "engine/ranks/orders.h"
#include "engine/scheduling/scheduler.h"

// From the scheduler's chunks to a batch, and from its answers back to their sequences.
namespace moraine {

Batch batch_of(std::span<const Chunk> chunks);

// Cuts the drafts at the first that the sequence's constraint rules out, since it would never be drawn.
void drop_forbidden_drafts(Sequence& sequence);

// Moves the chunk's sequence on by the answers to its questions, and returns what there is to report.
//
// A draft is accepted when it is the token that was drawn, and a draw depends on nothing but the request and
// the position. So speculation changes how many tokens a step brings, and never which.
std::optional<Output> advance(const Chunk& chunk, std::span<Answer> answers, int max_model_len);

}  // namespace moraine
