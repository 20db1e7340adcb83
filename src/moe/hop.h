#pragma once

#include <memory>
#include <span>
#include <vector>

#include "comm/tree_sum.h"
#include "moe/wire_format.h"

namespace moraine {

// One leg of the way to the experts, and the same leg back. A token goes to each target that stands for one
// of its experts, and what those send back is added up.
class Hop {
 public:
  static constexpr int kNoTarget = -1;

  struct Routing {
    std::vector<int> targets;           // node by node
    std::vector<int> target_of_expert;  // an index into those, or kNoTarget
    std::vector<int> sources;
    int max_tokens = 0;  // that any rank brings to forward()
  };

  enum class Receipt { counted, posted };

  Hop(const Ranks& ranks, const DispatchShape& shape, Routing routing, Receipt receipt);

  // Returns the tokens that came here, which are valid until backward().
  std::span<const RoutedToken> forward(std::span<const RoutedToken> tokens, int row_bytes);

  // Takes a row for each token that came, and gives one for each that left.
  void backward(Strided<const float> partials, Strided<float> sums);

  int max_arrivals() const { return routing_.max_tokens * static_cast<int>(routing_.sources.size()); }
  Traffic traffic() const;

 private:
  char& goes(int token, int target) { return goes_[token * routing_.targets.size() + target]; }
  void add_up(std::span<const Bytes> replies, Strided<float> sums);

  const Topology& topology_;
  DispatchShape shape_;
  Routing routing_;
  std::unique_ptr<Round> out_;
  std::unique_ptr<Round> back_;
  Pages packed_;
  TreeSum sum_;

  // Of the exchange under way.
  int num_tokens_ = 0;
  std::vector<char> goes_;
  std::vector<Bytes> messages_;
  std::vector<size_t> reply_sizes_;         // by target
  std::vector<const float*> next_replies_;  // by target
  std::vector<int> arrival_counts_;         // by source
  std::vector<RoutedToken> arrivals_;
};

}  // namespace moraine
