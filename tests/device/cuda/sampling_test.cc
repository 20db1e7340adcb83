#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "device/cuda/gpu.h"
#include "device/ops/random_graphs.h"

namespace moraine::testing {
namespace {

// By sorting. Returns the tokens that are left, in their order, each with the share of the weight up to its
// end.
std::vector<std::pair<Token, double>> shares_by_sorting(const std::vector<float>& logits,
                                                        const DrawRequest& rule) {
  const double largest = std::ranges::max(logits);
  const auto weight = [&](Token token) { return std::exp((logits[token] - largest) / rule.temperature); };
  const auto total_of = [&](const std::vector<Token>& tokens) {
    return std::transform_reduce(tokens.begin(), tokens.end(), 0.0, std::plus(), weight);
  };
  std::vector<Token> kept(logits.size());
  std::iota(kept.begin(), kept.end(), 0);
  std::ranges::stable_sort(kept, std::greater(), [&](Token token) { return logits[token]; });
  std::erase_if(kept, [&](Token token) { return weight(token) < rule.min_p; });
  if (rule.top_k > 0) kept.resize(std::min<size_t>(kept.size(), rule.top_k));
  size_t count = 0;
  for (double left = rule.top_p * total_of(kept); left > 0 && count < kept.size();) {
    left -= weight(kept[count++]);
  }
  kept.resize(count);
  std::ranges::sort(kept);

  std::vector<std::pair<Token, double>> shares(count);
  const double total = total_of(kept);
  double through = 0;
  for (size_t i = 0; i < count; ++i) shares[i] = {kept[i], through += weight(kept[i]) / total};
  return shares;
}

class GpuSampling : public ::testing::Test {
 protected:
  std::vector<Token> draw(const std::vector<float>& logits, const std::vector<DrawRequest>& requests) {
    GraphBuilder builder;
    const int width = static_cast<int>(logits.size());
    const Value input = builder.input(kInput, width);
    const Graph graph = std::move(builder).finish({{ports::kLogits, input}});
    const auto program =
        gpu->load(graph, {.num_tokens = 1, .num_outputs = static_cast<int>(requests.size())}, nullptr);
    const Binding row{kInput, RowsView::of(logits, width)};
    program->eager().start(lone_step({}, std::vector<Token>(1), {0, 1}), {&row, 1}, requests);
    const std::span<const Token> drawn = program->eager().finish();
    return {drawn.begin(), drawn.end()};
  }

  Random random{4};
  ThreadPool pool{1};
  std::unique_ptr<Device> gpu = cuda::open_gpu({pool});
};

// Logits in steps of a quarter tie everywhere, at every cut too. Each draw aims at the middle of a token's
// share.
TEST_F(GpuSampling, DrawsWhatSortingWould) {
  for (const int size : {1, 211, 5000}) {
    std::vector<float> logits = random.floats(size, 8);
    for (float& logit : logits) logit = std::round(logit) / 4;
    std::vector<DrawRequest> requests;
    std::vector<Token> expected;
    for (DrawRequest rule : {DrawRequest{.temperature = 1},
                             {.temperature = 0.7F, .top_k = 20},
                             {.temperature = 2, .top_p = 0.6F},
                             {.temperature = 1, .min_p = 0.05F},
                             {.temperature = 1, .top_p = 1e-9F},
                             {.temperature = 3, .top_k = 9000},
                             {.temperature = 1.5F, .min_p = 0.01F, .top_p = 0.9F, .top_k = 100},
                             {.temperature = 1e-38F}}) {
      const auto shares = shares_by_sorting(logits, rule);
      for (int i = 0; i < 4; ++i) {
        const auto place = std::ranges::lower_bound(shares, random.between(1, 999) / 1000.0, {},
                                                    &std::pair<Token, double>::second);
        rule.uniform = (place->second + (place == shares.begin() ? 0 : place[-1].second)) / 2;
        requests.push_back(rule);
        expected.push_back(place->first);
      }
    }
    EXPECT_EQ(draw(logits, requests), expected) << size;
  }
}

TEST_F(GpuSampling, GreedyTakesTheFirstOfTheLargest) {
  std::vector<float> logits = random.floats(4500);
  logits[4400] = logits[1500] = logits[2524] = 9;
  logits[0] = std::numeric_limits<float>::lowest();
  EXPECT_THAT(draw(logits, {{}}), ::testing::ElementsAre(1500));
}

TEST_F(GpuSampling, TheEndsOfTheRandomRangeGiveTheFirstAndTheLastToken) {
  EXPECT_THAT(draw({-200, 0, 1, 0, -200}, {{0, 0, 1}, {1 - 0x1p-53, 0, 1}}), ::testing::ElementsAre(1, 3));
}

TEST_F(GpuSampling, LogitsThatAreNotFiniteDrawNothing) {
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    EXPECT_THAT(draw({1, bad, 2}, {{}, {.temperature = 1}}), ::testing::ElementsAre(-1, -1));
  }
}

}  // namespace
}  // namespace moraine::testing
