#pragma once

#include <span>

#include "engine/execution/worker_io.h"
#include "engine/scheduling/scheduled_step.h"

namespace moraine {

// With a sample request for each output row.
WorkerInput worker_input(const Batch& batch, const Capacity& capacity);

// For a draft head, whose row at a position has the token of the next. None is an output yet.
void add_draft_rows(WorkerInput& input, const Capacity& capacity, const Chunk& chunk,
                    std::span<const Token> tokens, int first_position);

}  // namespace moraine
