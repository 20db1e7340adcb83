#include "device/cpu/routing.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "device/cpu/logistic.h"

namespace moraine::cpu {
namespace {

constexpr float kOutOfTheRunning = -std::numeric_limits<float>::infinity();

// For any scoring but softmax.
float score_of(float logit, const op::Route& op) {
  return op.scoring == op::Route::Scoring::sigmoid ? sigmoid(logit) : std::sqrt(softplus(logit));
}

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
  return scoring != op::Route::Scoring::softmax && ranks.size() > 1 ? best + second : best;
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

float weigh_one_by_one(const op::Route& op, std::span<const float> logits, std::span<Choice> choices) {
  float total = op::Route::kLeastTotal;
  for (Choice& choice : choices) {
    choice.weight = score_of(logits[choice.expert], op);
    total += choice.weight;
  }
  return op.renormalize ? total : 1;
}

void choose_best(const op::Route& op, const float* bias, std::span<const float> logits,
                 std::span<Choice> chosen, float* scratch) {
  const std::span ranks(scratch, logits.size());
  std::ranges::copy(logits, ranks.begin());
  if (op.scoring != op::Route::Scoring::softmax) {
    for (float& rank : ranks) rank = score_of(rank, op);
  }
  if (bias != nullptr) std::transform(ranks.begin(), ranks.end(), bias, ranks.begin(), std::plus());
  if (op.top_groups < op.num_groups) {
    keep_best_groups(op, ranks, std::span(scratch + ranks.size(), op.num_groups));
  }
  for (Choice& choice : chosen) choice.expert = take_best(ranks);
}

// Dispatchers count on a token going to an expert once at most.
void merge_repeats(std::span<Choice> chosen) {
  const auto first_of = [&](int expert) { return std::ranges::find(chosen, expert, &Choice::expert); };
  int unused = 0;
  for (Choice& choice : chosen) {
    Choice& first = *first_of(choice.expert);
    if (&first == &choice) continue;
    first.weight += choice.weight;
    while (first_of(unused) != chosen.end()) ++unused;
    choice.expert = unused;
    choice.weight = 0;
  }
}

}  // namespace

void Router::choose(std::span<const float> logits, int token, Choice* choices, float* scratch) const {
  const std::span chosen(choices, op.top_k);
  if (op.experts_by_token) {
    for (int i = 0; i < op.top_k; ++i) {
      chosen[i].expert = (*op.experts_by_token)[int64_t{token} * op.top_k + i];
    }
  } else {
    choose_best(op, bias, logits, chosen, scratch);
  }
  const float total = op.scoring == op::Route::Scoring::softmax
                          ? weigh_by_softmax(op, logits, chosen, {scratch, logits.size()})
                          : weigh_one_by_one(op, logits, chosen);
  for (Choice& choice : chosen) {
    choice.weight = choice.weight / total * op.scale;
    if (expert_scales != nullptr) choice.weight *= expert_scales[choice.expert];
  }
  if (op.experts_by_token) merge_repeats(chosen);
  std::ranges::sort(chosen, {}, &Choice::expert);
}

}  // namespace moraine::cpu
