#include "device/cpu/routing.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace moraine::cpu {
namespace {

constexpr float kOutOfTheRunning = -std::numeric_limits<float>::infinity();

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

// Repeated scans beat sorting for the few that models choose.
int take_best(std::span<float> ranks) {
  const auto best = std::ranges::max_element(ranks);
  *best = kOutOfTheRunning;
  return static_cast<int>(best - ranks.begin());
}

float rank_of_group(std::span<const float> ranks, op::Route::Scoring scoring) {
  float best = kOutOfTheRunning;
  float second = kOutOfTheRunning;
  for (const float rank : ranks) {
    second = std::max(second, std::min(best, rank));
    best = std::max(best, rank);
  }
  return scoring == op::Route::Scoring::sigmoid && ranks.size() > 1 ? best + second : best;
}

void keep_best_groups(const op::Route& op, std::span<float> ranks, std::span<float> group_ranks) {
  const size_t size = ranks.size() / op.num_groups;
  for (int group = 0; group < op.num_groups; ++group) {
    group_ranks[group] = rank_of_group(ranks.subspan(group * size, size), op.scoring);
  }
  for (int i = 0; i < op.top_groups; ++i) take_best(group_ranks);
  for (int group = 0; group < op.num_groups; ++group) {
    if (group_ranks[group] == kOutOfTheRunning) continue;
    std::ranges::fill(ranks.subspan(group * size, size), kOutOfTheRunning);
  }
}

// These set the weights of the choices, the best of which is first, and return what to divide them by.
float weigh_by_softmax(const op::Route& op, std::span<const float> logits, std::span<Choice> choices,
                       std::span<float> others) {
  const float largest = logits[choices[0].expert];
  std::ranges::copy(logits, others.begin());
  float total = 0;
  for (Choice& choice : choices) {
    choice.weight = std::exp(logits[choice.expert] - largest);
    total += choice.weight;
    others[choice.expert] = kOutOfTheRunning;
  }
  if (!op.renormalize) {
    for (const float logit : others) total += std::exp(logit - largest);
  }
  return total;
}

float weigh_by_sigmoid(const op::Route& op, std::span<const float> logits, std::span<Choice> choices) {
  float total = op::Route::kLeastSigmoidTotal;
  for (Choice& choice : choices) {
    choice.weight = sigmoid(logits[choice.expert]);
    total += choice.weight;
  }
  return op.renormalize ? total : 1;
}

}  // namespace

void choose_experts(const op::Route& op, const float* bias, std::span<const float> logits, Choice* choices,
                    float* scratch) {
  const bool is_sigmoid = op.scoring == op::Route::Scoring::sigmoid;
  const std::span ranks(scratch, logits.size());
  std::ranges::copy(logits, ranks.begin());
  if (is_sigmoid) std::ranges::transform(ranks, ranks.begin(), sigmoid);
  if (bias != nullptr) std::transform(ranks.begin(), ranks.end(), bias, ranks.begin(), std::plus());
  if (op.top_groups < op.num_groups) {
    keep_best_groups(op, ranks, std::span(scratch + ranks.size(), op.num_groups));
  }

  const std::span chosen(choices, op.top_k);
  for (Choice& choice : chosen) choice.expert = take_best(ranks);
  const float total =
      is_sigmoid ? weigh_by_sigmoid(op, logits, chosen) : weigh_by_softmax(op, logits, chosen, ranks);
  for (Choice& choice : chosen) choice.weight = choice.weight / total * op.scale;
  std::ranges::sort(chosen, {}, &Choice::expert);
}

}  // namespace moraine::cpu
