#include "engine/sampling/nucleus.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace moraine {

// Few enough to be summed in floats, and to be searched one by one.
constexpr int kTokensPerBlock = 512;

double Nucleus::limit_to(std::span<const float> weights, Candidate end) {
  weights_ = weights;
  end_ = end;
  const float heavier = std::nextafter(end.weight, std::numeric_limits<float>::max());
  const auto size = static_cast<int>(weights.size());
  double total = 0;
  running_totals_.clear();
  for (int first = 0; first < size; first += kTokensPerBlock) {
    const int last = std::min(first + kTokensPerBlock, size);
    const int middle = std::clamp(end.token, first, last);
    total += kernels_->sum_from(weights.data() + first, end.weight, middle - first);
    total += kernels_->sum_from(weights.data() + middle, heavier, last - middle);
    running_totals_.push_back(total);
  }
  return total;
}

Candidate Nucleus::draw(double fraction) const {
  const double total = running_totals_.back();
  double remaining = std::min(fraction * total, std::nextafter(total, 0.0));
  const auto block = std::ranges::upper_bound(running_totals_, remaining);
  if (block != running_totals_.begin()) remaining -= block[-1];

  // If rounding leaves something over, the block's last token takes it.
  Candidate drawn{};
  const auto first = static_cast<Token>(block - running_totals_.begin()) * kTokensPerBlock;
  const Token last = std::min<Token>(first + kTokensPerBlock, std::ssize(weights_));
  for (Token token = first; token < last && remaining >= 0; ++token) {
    if (const Candidate next{weights_[token], token}; next < end_) {
      drawn = next;
      remaining -= next.weight;
    }
  }
  return drawn;
}

}  // namespace moraine
