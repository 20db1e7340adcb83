#pragma once

#include <map>
#include <optional>
#include <vector>

#include "comm/tensor_ranks.h"
#include "graph/step.h"
#include "moe/dispatchers.h"

namespace moraine::cpu {

// What the stages of a program that talk to other ranks share, whichever plan they are in.
struct Exchanges {
  Exchanges(const Ranks& ranks, const Graph& graph, const Capacity& capacity);

  Traffic dispatch_traffic() const;

  const Ranks& ranks;
  int max_tokens;
  TensorRanks group;
  std::map<DispatchShape, Dispatchers> dispatchers;
  std::vector<int> owners;  // for TensorRanks::gather_rows()

  // From a send to its collect.
  Dispatcher* open_dispatcher = nullptr;
  Dispatcher::Handle handle;
  std::vector<int> received_copies;
};

}  // namespace moraine::cpu
