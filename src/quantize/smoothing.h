#pragma once

#include <span>

#include "graph/graph.h"
#include "quantize/calibration.h"
#include "quantize/layer_types.h"

namespace moraine {

// Shrinks the large channels of each observed input where they are made (in a norm, or in the rows of a value
// or up projection) and grows the weights that read them to match. The graph computes what it did, and the
// statistics follow. Each of the graph's matrices is one stored layer, of the type in `types`.
void smooth(Graph& graph, std::span<const LayerType> types, Statistics& statistics);

}  // namespace moraine
