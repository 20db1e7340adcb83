#pragma once

#include "graph/graph.h"

// Rewrites that keep models free of what is the same for all of them.
namespace moraine {

// Puts a Quantize before each product whose matrices take int8 inputs. A device needs this done.
void quantize_inputs(Graph& graph);

// Gives the results a row for each output of a step instead of each token. After the last attention no row
// depends on another, so the rest of a prompt skips the last MLP as well as the head. A result that is kept
// whole, and all that comes before it, stays as it is.
void drop_unwanted_rows(Graph& graph);

}  // namespace moraine
