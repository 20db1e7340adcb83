#include "layers/shard.h"

#include <climits>

#include "moe/dispatcher.h"

namespace moraine {

Split Shard::split(int count, const char* what, int width) const {
  if (count < layout.tensor) {
    throw LayoutError(fmt::format("it has only {} {}", count, what), count, INT_MAX);
  }
  Split ranges(layout.tensor);
  for (int index = 0; index < layout.tensor; ++index) {
    ranges[index] = share({0, count}, index, layout.tensor) * width;
  }
  return ranges;
}

Range Shard::own_experts(int num_experts) const {
  if (num_experts < layout.num_ranks()) {
    throw LayoutError(fmt::format("it has only {} experts to deal out", num_experts), num_experts,
                      num_experts);
  }
  return experts_of(rank, layout.num_ranks(), num_experts);
}

}  // namespace moraine
