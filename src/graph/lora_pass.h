#pragma once

#include "graph/graph.h"

namespace moraine {

// Puts a Lora op beside each product or lookup of a lowered graph whose matrices have terms, and adds the two
// up. `adapts_experts` must be the same on all ranks: tokens then travel to experts with their adapter's id.
// Throws an Error for a term that no such op reads.
void add_lora_ops(Graph& graph, bool adapts_experts);

}  // namespace moraine
