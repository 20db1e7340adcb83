#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "platform/expert_placement.h"

namespace moraine {

// One layer's new placement. Each rank loads its part beside the steps.
struct ExpertMove {
  int layer = 0;
  ExpertPlacement placement;
};

// What a step tells the ranks, before it runs.
struct MoveOrders {
  bool commits = false;  // the move that all have loaded
  std::optional<ExpertMove> next;
};

// What a rank reports after each pass.
struct MoveProgress {
  int64_t num_loaded = 0;  // of all the moves that it was told of
  std::string failure;     // why the last one will never be loaded, if so
};

// A layer's placement at the start.
inline ExpertPlacement first_placement(const ExpertLoads& saved, int layer, int num_experts,
                                       int num_redundant, int num_ranks) {
  return saved.contains(layer) ? balanced_placement(saved.at(layer), num_redundant, num_ranks)
                               : plain_placement(num_experts, num_redundant, num_ranks);
}

}  // namespace moraine
