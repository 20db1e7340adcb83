#pragma once

namespace moraine {

// How a model is spread over ranks. Each of the `data` replicas is `tensor` consecutive ranks, which run one
// batch together.
struct Layout {
  int tensor = 1;
  int data = 1;
  bool expert_parallel =
      false;  // whole experts are sharded over all ranks, instead of sliced in each replica

  int num_ranks() const { return tensor * data; }
  int num_expert_ranks() const { return expert_parallel ? num_ranks() : 1; }
  int replica_of(int rank) const { return rank / tensor; }
  int tensor_rank_of(int rank) const { return rank % tensor; }
  int leader_of(int replica) const { return replica * tensor; }
};

}  // namespace moraine
