#pragma once

#include <vector>

namespace moraine {

// Adds one row from each of several ranks in the order that every exchange keeps: the ranks of a node, and
// then the nodes. Each sum starts from +0, so a rank that is left out counts exactly as a row of zeros does.
class TreeSum {
 public:
  explicit TreeSum(int width) : width_(width), subtotal_(width) {}

  void start(float* total);

  // Rows come node by node.
  void add(int node, const float* row);

  void finish();

 private:
  static constexpr int kNoNode = -1;

  int width_;
  std::vector<float> subtotal_;
  float* total_ = nullptr;
  float* open_sum_ = nullptr;  // the first node's is the total itself
  int open_node_ = kNoNode;
};

}  // namespace moraine
