#include "comm/tree_sum.h"

#include <algorithm>
#include <functional>

namespace moraine {

void TreeSum::start(float* total) {
  total_ = open_sum_ = total;
  open_node_ = kNoNode;
  std::fill_n(total, width_, 0.0F);
}

void TreeSum::add(int node, const float* row) {
  if (open_node_ != kNoNode && node != open_node_) {
    finish();
    open_sum_ = subtotal_.data();
    std::ranges::fill(subtotal_, 0.0F);
  }
  open_node_ = node;
  std::transform(open_sum_, open_sum_ + width_, row, open_sum_, std::plus());
}

void TreeSum::finish() {
  if (open_sum_ != total_) std::transform(total_, total_ + width_, open_sum_, total_, std::plus());
}

}  // namespace moraine
