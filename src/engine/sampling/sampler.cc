#include "engine/sampling/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/random.h"
#include "checkpoint/tensor.h"

namespace moraine {
namespace {

constexpr float kLowest = std::numeric_limits<float>::lowest();
constexpr float kHighest = std::numeric_limits<float>::max();

void require_finite(std::span<const float> logits) {
  if (all_finite(std::as_bytes(logits), DType::f32)) return;
  throw Error("the model's logits are not finite; its weights may be damaged");
}

void apply_constraint(Draw& draw, const Constraint& constraint) try {
  TokenMask allowed = constraint.allowed();
  if (allowed.is_empty()) {
    throw Error("the vocabulary has no token that the format of the answer allows here");
  }
  // The ban gives way where the constraint allows nothing else.
  std::erase_if(draw.banned, [&](Token token) { return !allowed.has(token); });
  for (const Token token : draw.banned) allowed.remove(token);
  if (allowed.is_empty()) {
    for (const Token token : draw.banned) allowed.add(token);
  }
  draw.allowed = std::move(allowed);
  draw.banned.clear();
} catch (const Error& error) {
  draw.dead_end = error.what();
}

// No temperature brings back a logit of minus infinity.
void keep_only(const TokenMask& allowed, std::span<float> logits) {
  constexpr float kNever = -std::numeric_limits<float>::infinity();
  for (size_t first = 0; first < logits.size(); first += TokenMask::kWordBits) {
    const uint64_t word = allowed.words[first / TokenMask::kWordBits];
    const std::span<float> some =
        logits.subspan(first, std::min<size_t>(TokenMask::kWordBits, logits.size() - first));
    if (word == 0) {
      std::ranges::fill(some, kNever);
      continue;
    }
    for (uint64_t rest = ~word; std::countr_zero(rest) < std::ssize(some); rest &= rest - 1) {
      some[std::countr_zero(rest)] = kNever;
    }
  }
}

}  // namespace

double Draw::uniform(int attempt) const {
  const uint64_t key = mix(mix(mix(sampling.seed) + sampling.choice) + position);
  return static_cast<double>((attempt == 0 ? key : mix(key + attempt)) >> 11) * 0x1p-53;
}

std::optional<DrawRequest> Draw::for_device(int row) const {
  if (changes_logits() || !dead_end.empty()) return std::nullopt;
  return {{uniform(), row, sampling.temperature, sampling.min_p, sampling.top_p, sampling.top_k}};
}

Draw draw_after(const Request& request, std::span<const Token> tokens, const Constraint* constraint) {
  const SamplingParams& params = request.sampling;
  Draw draw{.sampling = params,
            .position = static_cast<int>(tokens.size()),
            .prompt_size = static_cast<int>(request.prompt.size())};
  if (draw.position - draw.prompt_size < request.min_tokens) draw.banned = request.stop_tokens;
  if (params.repetition_penalty != 1 || params.frequency_penalty != 0 || params.presence_penalty != 0) {
    draw.history.assign(tokens.begin(), tokens.end());
  }
  if (constraint != nullptr && !constraint->allows_all()) apply_constraint(draw, *constraint);
  return draw;
}

void Sampler::sample(std::span<const float> logits, const SampleRequest& request, SampleResult& result) try {
  if (request.draw && !result.drawn) result.drawn = draw(logits, *request.draw);
  if (request.num_logprobs) {
    result.logprobs = logprobs(logits, result.drawn.value_or(request.given), *request.num_logprobs);
  }
} catch (const Error& error) {
  result.error = error.what();
  result.is_dead_end = request.draw && !request.draw->dead_end.empty();
}

Token Sampler::draw(std::span<const float> logits, const Draw& draw) {
  const SamplingParams& params = draw.sampling;
  if (!draw.dead_end.empty()) throw Error("{}", draw.dead_end);
  require_finite(logits);
  logits = adjust(logits, draw);
  const float largest = largest_of(logits);
  if (params.temperature == 0) return static_cast<Token>(std::ranges::find(logits, largest) - logits.begin());

  exponentiate(logits, largest, params.temperature);
  Candidate end{std::max(params.min_p, std::numeric_limits<float>::min()), static_cast<Token>(logits.size())};
  if (params.top_k > 0 && params.top_k < end.token) {
    collect(scratch_, end.weight, params.top_k);
    end = *std::max_element(candidates_.begin(), candidates_.end());
    ++end.token;
  }

  // A token is within top-p if those ahead of it weigh less than that. If it is not, the nucleus lies ahead
  // of it, and the next draw is among those. That takes 1 - ln(top_p) draws on average, and is exact.
  const double top_p_weight = params.top_p * nucleus_.limit_to(scratch_, end);
  for (int attempt = 0;; ++attempt) {
    const Candidate drawn = nucleus_.draw(draw.uniform(attempt));
    if (params.top_p == 1) return drawn.token;
    if (const double ahead = nucleus_.limit_to(scratch_, drawn); ahead < top_p_weight || ahead == 0) {
      return drawn.token;
    }
  }
}

PositionLogprobs Sampler::logprobs(std::span<const float> logits, Token chosen, int num_top) {
  require_finite(logits);
  const float largest = largest_of(logits);
  const double log_total = largest + std::log(exponentiate(logits, largest, 1));
  const auto logprob = [&](Token token) { return static_cast<float>(logits[token] - log_total); };
  const auto num_ahead =
      std::ranges::count_if(logits.first(chosen), [&](float x) { return x >= logits[chosen]; }) +
      std::ranges::count_if(logits.subspan(chosen), [&](float x) { return x > logits[chosen]; });
  PositionLogprobs result{.chosen = {chosen, logprob(chosen), static_cast<int>(num_ahead) + 1}};
  if (num_top == 0) return result;

  collect(logits, kLowest, num_top);
  std::sort(candidates_.begin(), candidates_.end());
  for (const Candidate& candidate : candidates_) {
    result.top.push_back(
        {candidate.token, logprob(candidate.token), static_cast<int>(result.top.size()) + 1});
  }
  return result;
}

std::span<const float> Sampler::adjust(std::span<const float> logits, const Draw& draw) {
  if (!draw.changes_logits()) return logits;
  scratch_.assign(logits.begin(), logits.end());
  for (const auto& [token, bias] : draw.sampling.logit_bias) scratch_[token] += bias;
  if (!draw.history.empty()) penalize(draw);
  for (const Token token : draw.banned) scratch_[token] = kLowest;
  if (draw.allowed) keep_only(*draw.allowed, scratch_);
  return scratch_;
}

void Sampler::penalize(const Draw& draw) {
  const SamplingParams& params = draw.sampling;
  const std::span<const Token> tokens = draw.history;
  counts_.resize(scratch_.size());
  // One for appearing at all, and one more for each time in the output.
  for (const Token token : tokens) counts_[token] = 1;
  for (const Token token : tokens.subspan(draw.prompt_size)) ++counts_[token];
  for (const Token token : tokens) {
    const int count = std::exchange(counts_[token], 0) - 1;
    if (count < 0) continue;
    float& logit = scratch_[token];
    logit = std::clamp(logit > 0 ? logit / params.repetition_penalty : logit * params.repetition_penalty,
                       kLowest, kHighest);
    if (count > 0) logit -= params.frequency_penalty * static_cast<float>(count) + params.presence_penalty;
  }
}

float Sampler::largest_of(std::span<const float> logits) const {
  return kernels_->largest(logits.data(), static_cast<int>(logits.size()));
}

// Leaves the weights in scratch_, the largest being 1, and returns their sum.
double Sampler::exponentiate(std::span<const float> logits, float largest, float temperature) {
  scratch_.resize(logits.size());
  const double total = kernels_->exponentiate(logits.data(), largest, std::min(1 / temperature, kHighest),
                                              static_cast<int>(logits.size()), scratch_.data());
  if (!std::isfinite(total)) throw Error("the sampling settings make weights that are not finite");
  return total;
}

// Makes candidates of the top_k values, or of those from `floor` up if they are fewer.
void Sampler::collect(std::span<const float> values, float floor, int top_k) {
  const auto keep_top_k = [&] {
    if (std::ssize(candidates_) <= top_k) return;
    std::nth_element(candidates_.begin(), candidates_.begin() + top_k - 1, candidates_.end());
    candidates_.resize(top_k);
    floor = candidates_.back().weight;
  };
  // Trimming now and then raises the floor, and soon nearly all values are skipped.
  const int64_t trim_at = int64_t{2} * top_k + 256;
  candidates_.clear();
  constexpr int kSkipSize = 128;
  for (Token first = 0; first < std::ssize(values); first += kSkipSize) {
    const int size = std::min<int>(kSkipSize, std::ssize(values) - first);
    if (kernels_->largest(&values[first], size) < floor) continue;
    for (Token token = first; token < first + size; ++token) {
      if (values[token] >= floor) candidates_.push_back({values[token], token});
    }
    if (std::ssize(candidates_) >= trim_at) keep_top_k();
  }
  keep_top_k();
}

}  // namespace moraine
