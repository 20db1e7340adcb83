#pragma once

#include <vector>

#include "base/error.h"
#include "base/numbers.h"
#include "platform/layout.h"

namespace moraine {

// A model that cannot be cut as finely as a layout asks.
class LayoutError : public Error {
 public:
  LayoutError(const std::string& cause, int most_tensor_ranks, int most_ranks)
      : Error("{}", cause), most_tensor_ranks(most_tensor_ranks), most_ranks(most_ranks) {}

  int most_tensor_ranks;
  int most_ranks;
};

// How the columns of an activation are spread over the tensor-parallel ranks: a range for each.
using Split = std::vector<Range>;

inline Split in_columns(Split heads, int head_dim) {
  for (Range& range : heads) range = range * head_dim;
  return heads;
}

// The same for heads of which several share one key head.
struct HeadSplit {
  Split heads;
  Split key_heads;
};

// The part of a model that one rank holds.
struct Shard {
  Layout layout;
  int rank = 0;
  bool lists_all_experts = false;  // as those that it holds are chosen later, and may change

  bool is_whole() const { return layout.tensor == 1; }
  int tensor_rank() const { return layout.tensor_rank_of(rank); }
  Range own(const Split& split) const { return split[tensor_rank()]; }

  // `count` things of `width` columns each, as evenly as they go. `what` names them if there are too few.
  Split split(int count, const char* what, int width = 1) const;

  // A key head stays with the heads that share it. If ranks outnumber key heads, several hold each and share
  // those out.
  HeadSplit split_heads(int num_heads, int num_key_heads, const char* what) const;

  // The experts that this rank holds whole, with expert parallelism.
  Range own_experts(int num_experts) const;
};

}  // namespace moraine
