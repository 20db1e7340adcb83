#include "engine/sampling/sampler.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "device/table/devices.h"
#include "support/errors.h"

namespace moraine::testing {
namespace {

class Sampling : public ::testing::Test {
 protected:
  Token greedy(const std::vector<float>& logits, Request request, const std::vector<Token>& output = {}) {
    request.sampling.temperature = 0;
    std::vector<Token> tokens = request.prompt;
    tokens.insert(tokens.end(), output.begin(), output.end());
    return sampler.draw(logits, draw_after(request, tokens));
  }

  static std::vector<float> random_logits(size_t count, float deviation) {
    std::mt19937 random(5);
    std::vector<float> logits(count);
    for (float& logit : logits) logit = std::normal_distribution<float>(0, deviation)(random);
    return logits;
  }

  Sampler sampler{sampling_kernels("auto")};
};

// The textbook way: sort, then cut.
std::vector<double> distribution(const std::vector<float>& logits, const SamplingParams& params) {
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](int token) { return logits[token]; });
  const auto weight = [&, top = logits[order[0]]](int token) {
    return std::exp(double{logits[token] - top} / params.temperature);
  };
  const auto total = [&] {
    return std::accumulate(order.begin(), order.end(), 0.0,
                           [&](double sum, int token) { return sum + weight(token); });
  };
  std::erase_if(order, [&](int token) { return weight(token) < params.min_p; });
  if (params.top_k > 0) order.resize(std::min<size_t>(order.size(), params.top_k));
  size_t kept = 0;
  for (double mass = params.top_p * total(); mass > 0 && kept < order.size(); ++kept) {
    mass -= weight(order[kept]);
  }
  order.resize(kept);
  std::vector<double> probabilities(logits.size());
  const double kept_mass = total();
  for (const int token : order) probabilities[token] = weight(token) / kept_mass;
  return probabilities;
}

TEST_F(Sampling, DrawsFollowTheFilteredDistribution) {
  constexpr int kDraws = 8000;
  const std::vector<float> logits = random_logits(701, 2);
  for (const SamplingParams& params : {SamplingParams{},
                                       {.temperature = 0.6F},
                                       {.top_k = 9},
                                       {.top_p = 0.6F},
                                       {.min_p = 0.1F},
                                       {.top_k = 5000},
                                       {.temperature = 1.7F, .min_p = 0.02F, .top_k = 30, .top_p = 0.8F},
                                       {.top_p = 1e-6F},
                                       {.temperature = 1e-40F}}) {
    std::vector<int> counts(logits.size());
    Request request{.prompt = {0}, .sampling = params};
    for (; request.sampling.seed < kDraws; ++request.sampling.seed) {
      ++counts[sampler.draw(logits, draw_after(request, request.prompt))];
    }
    const std::vector<double> expected = distribution(logits, params);
    for (size_t token = 0; token < logits.size(); ++token) {
      const double mean = expected[token] * kDraws;
      ASSERT_NEAR(counts[token], mean, mean == 0 ? 0 : 3 + 5 * std::sqrt(mean)) << "token " << token;
    }
  }
}

TEST_F(Sampling, OfEqualTokensTheLowerOnesAreKept) {
  const std::vector<float> flat(2000);
  for (const SamplingParams& params : {SamplingParams{.top_p = 0.2601F}, {.top_k = 521}}) {
    std::set<Token> drawn;
    Request request{.prompt = {0}, .sampling = params};
    for (; request.sampling.seed < 8000; ++request.sampling.seed) {
      drawn.insert(sampler.draw(flat, draw_after(request, request.prompt)));
    }
    EXPECT_EQ(drawn.size(), 521);
    EXPECT_EQ(*drawn.rbegin(), 520);
  }
}

TEST_F(Sampling, SeedChoiceAndPositionEachChangeTheDraw) {
  const std::vector<float> flat(100'000);
  const auto draw = [&](uint64_t seed, int choice, size_t position) {
    const std::vector<Token> tokens(position);
    return sampler.draw(flat,
                        draw_after({.prompt = {0}, .sampling = {.seed = seed, .choice = choice}}, tokens));
  };
  EXPECT_EQ(draw(1, 0, 1), draw(1, 0, 1));
  EXPECT_EQ((std::set{draw(1, 0, 1), draw(2, 0, 1), draw(1, 1, 1), draw(1, 0, 2), draw(0, 1, 1)}).size(), 5);
}

TEST_F(Sampling, RepetitionPenaltyCoversThePromptAndBothSigns) {
  EXPECT_EQ(greedy({3, 2, 0}, {.prompt = {0, 0}, .sampling = {.repetition_penalty = 1.4F}}), 0);
  EXPECT_EQ(greedy({3, 2, 0}, {.prompt = {0, 0}, .sampling = {.repetition_penalty = 1.6F}}), 1);
  EXPECT_EQ(greedy({-2, -3, -9}, {.prompt = {2}, .sampling = {.repetition_penalty = 1.6F}}, {0}), 1);
}

TEST_F(Sampling, FrequencyAndPresenceCoverTheOutputOnly) {
  EXPECT_EQ(
      greedy({3, 2}, {.prompt = {0, 0, 0}, .sampling = {.frequency_penalty = 2, .presence_penalty = 2}}), 0);
  EXPECT_EQ(greedy({3, 2}, {.prompt = {1}, .sampling = {.frequency_penalty = 0.4F}}, {0, 0}), 0);
  EXPECT_EQ(greedy({3, 2}, {.prompt = {1}, .sampling = {.frequency_penalty = 0.4F}}, {0, 0, 0}), 1);
  EXPECT_EQ(greedy({3, 2}, {.prompt = {1}, .sampling = {.presence_penalty = 0.9F}}, {0, 0, 0}), 0);
  EXPECT_EQ(greedy({3, 2}, {.prompt = {1}, .sampling = {.presence_penalty = 1.1F}}, {0}), 1);
}

TEST_F(Sampling, BiasAddsAndMinTokensHoldsBackStopTokens) {
  const Request request{
      .prompt = {0}, .sampling = {.logit_bias = {{2, 4}}}, .min_tokens = 2, .stop_tokens = {2}};
  EXPECT_EQ(greedy({3, 2, 0}, request, {1}), 0);
  EXPECT_EQ(greedy({3, 2, 0}, request, {1, 1}), 2);
}

TEST_F(Sampling, LogprobsAreRankedAndExactOverALargeVocabulary) {
  std::vector<float> logits = random_logits(150'001, 1);
  logits[77] = logits[150'000] = 18;
  logits[5] = 17;
  double total = 0;
  for (const double logit : logits) total += std::exp(logit);
  const PositionLogprobs result = sampler.logprobs(logits, 5, 2);
  EXPECT_NEAR(result.chosen.logprob, 17 - std::log(total), 1e-6);
  EXPECT_EQ(result.chosen.rank, 3);
  ASSERT_EQ(result.top.size(), 2);
  EXPECT_EQ(result.top[0].token, 77);
  EXPECT_EQ(result.top[1], sampler.logprobs(logits, 150'000, 0).chosen);
}

TEST_F(Sampling, LogitsThatAreNotNumbersAreAnError) {
  EXPECT_THAT([&] { greedy({1, 2, 3, NAN, 4, 5, 6, 7, 8, 9}, {.prompt = {0}}); }, fails_with("not finite"));
}

}  // namespace
}  // namespace moraine::testing
