#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "device/cpu/kernels.h"
#include "engine/lottery.h"
#include "engine/request.h"

namespace moraine {

// All that decides the next token of a sequence, beside the logits.
struct Draw {
  SamplingParams sampling;
  int position = 0;
  std::vector<Token> banned;

  // Only with a penalty: the prompt, and the output so far.
  std::vector<Token> history;
  int prompt_size = 0;

  // Only with a constraint: the tokens that it allows, or why there are none.
  std::optional<TokenMask> allowed;
  std::string dead_end;

  bool changes_logits() const {
    return !banned.empty() || !history.empty() || !sampling.logit_bias.empty() || allowed.has_value();
  }

  // In [0, 1), by seed, choice and position alone, so that no draw depends on when or beside what it is made.
  double uniform(int attempt = 0) const;
};

// `tokens` are the request's prompt and its output so far, and `constraint` has followed that.
Draw draw_after(const Request& request, std::span<const Token> tokens,
                const Constraint* constraint = nullptr);

// Turns a row of logits into a token and log-probabilities. It keeps only scratch, so a result depends on
// the arguments alone; each thread needs its own. Logits that are not finite throw an Error.
class Sampler {
 public:
  explicit Sampler(const cpu::Kernels& kernels) : kernels_(&kernels), lottery_(kernels) {}

  Token draw(std::span<const float> logits, const Draw& draw);

  PositionLogprobs logprobs(std::span<const float> logits, Token chosen, int num_top);

 private:
  std::span<const float> adjust(std::span<const float> logits, const Draw& draw);
  void penalize(const Draw& draw);
  float largest_of(std::span<const float> logits) const;
  double exponentiate(std::span<const float> logits, float largest, float temperature);
  void collect(std::span<const float> values, float floor, int top_k);

  const cpu::Kernels* kernels_;
  std::vector<float> scratch_;
  std::vector<int> counts_;  // all zero between calls
  std::vector<Standing> candidates_;
  Lottery lottery_;
};

}  // namespace moraine
