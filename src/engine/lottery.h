#pragma once

#include <span>
#include <vector>

#include "base/token.h"
#include "device/cpu/kernels.h"

namespace moraine {

// A place among the tokens: heavier first, and of equals the lower token.
struct Standing {
  float weight;
  Token token;

  bool operator<(const Standing& other) const {
    return weight != other.weight ? weight > other.weight : token < other.token;
  }
};

// Draws by weight among the tokens that stand ahead of some place, in one pass over them and with no sorting.
class Lottery {
 public:
  explicit Lottery(const cpu::Kernels& kernels) : kernels_(&kernels) {}

  // Returns their total weight. `end` has a weight above zero, and `weights` outlive the draws.
  double admit(std::span<const float> weights, Standing end);

  // `fraction` is in [0, 1), and the total is above zero.
  Standing draw(double fraction) const;

 private:
  const cpu::Kernels* kernels_;
  std::span<const float> weights_;
  Standing end_{};
  std::vector<double> running_totals_;  // after each block of tokens
};

}  // namespace moraine
