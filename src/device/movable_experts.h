#pragma once

#include <map>
#include <vector>

#include "graph/graph.h"
#include "platform/expert_placement.h"

namespace moraine {

class ThreadPool;

// In Graph::borrowed, for an expert that this rank has no room for.
inline constexpr MatrixId kOnAnotherRank = -1;

// With expert parallelism, the layers whose products list every expert of the model. For each, the matrices
// of each expert.
using MovableLayers = std::map<int, std::vector<std::vector<MatrixId>>>;
MovableLayers movable_layers(const Graph& graph);

// A program's part in placing those. Every layer must have had a placement before the first step.
class MovableExperts {
 public:
  virtual ~MovableExperts() = default;

  // Between steps. Gives spare memory to the experts that this rank gains.
  virtual void begin(int layer, const ExpertPlacement& placement) = 0;

  // Reads those. Without a pool it may run beside steps.
  virtual void load(ThreadPool* pool) = 0;

  // Switches to what was loaded last. All ranks do so between the same two steps.
  virtual void commit() = 0;
};

}  // namespace moraine
