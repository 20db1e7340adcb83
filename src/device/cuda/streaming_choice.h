#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>

namespace moraine::cuda {

// Whether a layer streams its experts to the GPU for a step, or leaves them to the host. Which is faster
// depends on the CPU, the bus, and how much of the checkpoint the system has cached. So both are timed, for
// each size of step.
class StreamingChoice {
 public:
  // With `least_tokens` nothing is timed. 0 is for never.
  explicit StreamingChoice(std::optional<int> least_tokens) : least_tokens_(least_tokens) {}

  bool may_stream(int num_tokens) const {
    return least_tokens_ != 0 && num_tokens >= least_tokens_.value_or(kLeastTokens);
  }

  // A way that has no time yet goes first. The loser looks a little better each time, so that it is tried
  // again, and the sooner the less that costs.
  bool streams(int num_tokens) {
    if (least_tokens_) return true;
    auto& [on_host, streamed] = seconds_per_token_[size_class(num_tokens)];
    const bool is_faster = streamed < on_host;
    (is_faster ? on_host : streamed) *= kBenefitOfDoubt;
    return is_faster;
  }

  void record(int num_tokens, bool has_streamed, double seconds) {
    seconds_per_token_[size_class(num_tokens)][has_streamed ? 1 : 0] = seconds / num_tokens;
  }

 private:
  // With fewer, an expert has so few tokens that the host reads it faster than any bus carries it.
  static constexpr int kLeastTokens = 64;
  static constexpr double kBenefitOfDoubt = 0.995;

  // Two for each doubling.
  static int size_class(uint64_t num_tokens) {
    return static_cast<int>(std::bit_width(num_tokens * num_tokens));
  }

  std::optional<int> least_tokens_;
  std::array<std::array<double, 2>, 64> seconds_per_token_{};
};

}  // namespace moraine::cuda
