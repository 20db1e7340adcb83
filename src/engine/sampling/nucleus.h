#pragma once

#include <span>
#include <vector>

#include "base/token.h"
#include "device/sampling_kernels.h"

namespace moraine {

// A place among the tokens: heavier first, and of equals the lower token.
struct Candidate {
  float weight;
  Token token;

  bool operator<(const Candidate& other) const {
    return weight != other.weight ? weight > other.weight : token < other.token;
  }
};

// For nucleus sampling: draws by weight among the tokens ahead of some place, in one pass and with no
// sorting.
class Nucleus {
 public:
  explicit Nucleus(const SamplingKernels& kernels) : kernels_(&kernels) {}

  // Returns their total weight. `end` has a weight above zero, and `weights` outlive the draws.
  double limit_to(std::span<const float> weights, Candidate end);

  // `fraction` is in [0, 1), and the total is above zero.
  Candidate draw(double fraction) const;

 private:
  const SamplingKernels* kernels_;
  std::span<const float> weights_;
  Candidate end_{};
  std::vector<double> running_totals_;  // after each block of tokens
};

}  // namespace moraine
