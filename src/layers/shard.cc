#include "layers/shard.h"

#include "base/error.h"
#include "moe/dispatcher.h"

namespace moraine {

Split Shard::split(int count, const char* what, int width) const {
  if (count < layout.tensor) {
    throw Error("--tensor-parallel-size {} is more than the model's {} {}; use 1 to {}", layout.tensor, count,
                what, count);
  }
  Split ranges(layout.tensor);
  for (int index = 0; index < layout.tensor; ++index) {
    ranges[index] = share({0, count}, index, layout.tensor) * width;
  }
  return ranges;
}

Range Shard::own_experts(int num_experts) const {
  if (num_experts < layout.num_ranks()) {
    throw Error("--enable-expert-parallel cannot deal {} experts to {} ranks; use {} ranks at most",
                num_experts, layout.num_ranks(), num_experts);
  }
  return experts_of(rank, layout.num_ranks(), num_experts);
}

}  // namespace moraine
