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

HeadSplit Shard::split_heads(int num_heads, int num_key_heads, const char* what) const {
  const int heads_per_key = num_heads / num_key_heads;
  if (layout.tensor <= num_key_heads) {
    return {split(num_key_heads, what, heads_per_key), split(num_key_heads, what)};
  }
  HeadSplit result{split(num_heads, what), Split(layout.tensor)};
  for (int head = 0; head < num_key_heads; ++head) {
    const Range ranks = share({0, layout.tensor}, head, num_key_heads);
    const Range key{head, head + 1};
    for (int index = ranks.begin; index < ranks.end; ++index) {
      result.heads[index] = share(key * heads_per_key, index - ranks.begin, ranks.size());
      result.key_heads[index] = key;
    }
  }
  return result;
}

Range Shard::own_experts(int num_experts) const {
  if (num_experts < layout.num_ranks()) {
    throw LayoutError(fmt::format("it has only {} experts to shard", num_experts), num_experts, num_experts);
  }
  if (lists_all_experts) return {0, num_experts};
  return experts_of(rank, layout.num_ranks(), num_experts);
}

}  // namespace moraine
