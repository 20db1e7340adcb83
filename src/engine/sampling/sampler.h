#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "device/step_view.h"
#include "engine/request.h"
#include "engine/sampling/nucleus.h"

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

  // A device takes the logits as they are. Whatever would change them first is left to the Sampler.
  std::optional<DrawRequest> for_device(int row) const;
};

// What is wanted of one row of logits.
struct SampleRequest {
  std::optional<Draw> draw;
  Token given = 0;  // the token to score, if none is drawn
  std::optional<int> num_logprobs;
  std::optional<PoolingParams> pooling;  // in place of all that
};

struct SampleResult {
  std::optional<Token> drawn;
  std::optional<PositionLogprobs> logprobs;
  std::string error;
  bool is_dead_end = false;  // the error is that of Draw::dead_end
  std::vector<float> pooled;
};

// `tokens` are the request's prompt and its output so far, and `constraint` has followed that.
Draw draw_after(const Request& request, std::span<const Token> tokens,
                const Constraint* constraint = nullptr);

// Turns a row of logits into a token and log-probabilities. It keeps only scratch, so a result depends on
// the arguments alone; each thread needs its own. Logits that are not finite throw an Error.
class Sampler {
 public:
  explicit Sampler(const SamplingKernels& kernels) : kernels_(&kernels), nucleus_(kernels) {}

  // Adds what `result` lacks, or an error.
  void sample(std::span<const float> logits, const SampleRequest& request, SampleResult& result);

  Token draw(std::span<const float> logits, const Draw& draw);

  PositionLogprobs logprobs(std::span<const float> logits, Token chosen, int num_top);

 private:
  std::span<const float> adjust(std::span<const float> logits, const Draw& draw);
  void penalize(const Draw& draw);
  float largest_of(std::span<const float> logits) const;
  double exponentiate(std::span<const float> logits, float largest, float temperature);
  void collect(std::span<const float> values, float floor, int top_k);

  const SamplingKernels* kernels_;
  std::vector<float> scratch_;
  std::vector<int> counts_;  // all zero between calls
  std::vector<Candidate> candidates_;
  Nucleus nucleus_;
};

}  // namespace moraine
