#pragma once

namespace moraine {

// How a model is spread over ranks. Each of the `data` groups is `tensor` consecutive ranks, which run one
// batch together.
struct Layout {
  int tensor = 1;
  int data = 1;
  bool expert_parallel = false;  // whole experts are dealt to all ranks, instead of sliced within each group

  int num_ranks() const { return tensor * data; }
  int num_expert_ranks() const { return expert_parallel ? num_ranks() : 1; }
  int group_of(int rank) const { return rank / tensor; }
  int index_in_group(int rank) const { return rank % tensor; }
  int leader_of(int group) const { return group * tensor; }
};

}  // namespace moraine
