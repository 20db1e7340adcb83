#include <gtest/gtest.h>

#include <random>

#include "support/oracle.h"

// Scheduling ahead is for GPUs, but the CPU can show that it changes no bit.
namespace moraine::testing {
namespace {

class Overlap : public ::testing::TestWithParam<std::string> {
 protected:
  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }

  // They share prefixes, and most end on a stop token, which the scheduler cannot foresee.
  std::vector<Request> make_requests() {
    std::vector<Request> requests(16);
    for (Request& request : requests) {
      for (int length = between(1, 30), at = 0; at < length; ++at) {
        request.prompt.push_back(at < 12 ? at + 3 : between(3, 40));
      }
      request.sampling = {.logit_bias = {{5, 4}}, .repetition_penalty = 1.1F, .seed = random_()};
      if (between(0, 2) == 0) request.sampling.logit_bias.emplace_back(6, 9);  // so that drafts hold
      request.max_tokens = between(0, 40);
      request.stop_tokens = {5};
      request.logprobs = 1;
      if (between(0, 7) == 0) request.prompt_logprobs = 0;
    }
    return requests;
  }

  const Checkpoint checkpoint = open_checkpoint(fixture(GetParam()));

 private:
  std::mt19937 random_{3};
};

TEST_P(Overlap, ChangesNoBitWhileSequencesStopLeaveAndArePreempted) {
  Engine plain(checkpoint, {.model = {.max_model_len = 48}, .cache = {.enable_prefix_caching = false}});
  std::vector<Request> requests = make_requests();
  std::vector<Output> expected(requests.size());
  std::ranges::transform(requests, expected.begin(),
                         [&](const Request& request) { return generate(plain, request); });
  EXPECT_GT(std::ranges::count(expected, FinishReason::stop, &Output::finish), 0);
  // These go on from an earlier output, whose blocks were published a step late.
  for (size_t i = 0; i < 4; ++i) {
    Request next = requests[i];
    next.prompt.insert(next.prompt.end(), expected[i].tokens.begin(), expected[i].tokens.end());
    next.prompt.resize(std::min<size_t>(next.prompt.size(), 45));
    expected.push_back(generate(plain, requests.emplace_back(next)));
  }

  const bool has_head = GetParam() != "models/qwen3";
  int64_t num_preemptions = 0;
  int64_t num_accepted = 0;
  for (int round = 0; round < 12; ++round) {
    const int block_size = 1 + round % 3;
    EngineOptions options{
        .model = {.max_model_len = 48},
        .scheduler = {.max_num_seqs = between(2, 8),
                      .max_num_batched_tokens = between(5, 40),
                      .async_scheduling = true},
        .cache = {.block_size = block_size, .num_blocks = (round % 6 < 3 ? 48 : 960) / block_size},
        .parallel = {.layout = {1, round % 6 == 2 ? 2 : 1}}};
    if (round >= 6) {
      options.speculation =
          fixed({round % 2 == 0 && has_head ? Speculation::Method::mtp : Speculation::Method::ngram,
                 between(1, 3), 1});
    }
    Engine engine = engine_on_threads(checkpoint, options);
    std::vector<std::future<Output>> futures;
    for (const Request& request : requests) {
      Request endless{.prompt = request.prompt, .max_tokens = 40};
      engine.submit(endless, [left = between(0, 5)](const Output&) mutable { return left-- > 0; });
      futures.push_back(start(engine, request));
    }
    for (size_t i = 0; i < requests.size(); ++i) {
      const Output output = futures[i].get();
      EXPECT_EQ(output.tokens, expected[i].tokens) << "round " << round << ", request " << i;
      EXPECT_TRUE(output.logprobs == expected[i].logprobs &&
                  output.prompt_logprobs == expected[i].prompt_logprobs);
    }
    num_preemptions += engine.stats().num_preemptions;
    if (options.speculation) num_accepted += engine.stats().speculation.num_accepted[0];
  }
  EXPECT_GT(num_accepted, 0);
  EXPECT_GT(num_preemptions, 0);
}

TEST_P(Overlap, AllMayFailWhileAStepRuns) {
  Engine engine = engine_on_threads(checkpoint, {.model = {.max_model_len = 48},
                                                 .scheduler = {.async_scheduling = true},
                                                 .parallel = {.layout = {2, 1}}});
  const Request request{.prompt = {3, 4, 5}, .sampling = {.temperature = 0}, .max_tokens = 9};
  const Output before = generate(engine, request);
  std::promise<std::string> error;
  engine.submit(request, [&](const Output& output) {
    output.finish ? error.set_value(output.error) : engine.fail_all("enough");
    return true;
  });
  EXPECT_EQ(error.get_future().get(), "enough");
  EXPECT_EQ(generate(engine, request).tokens, before.tokens);
  EXPECT_EQ(engine.stats().num_used_blocks, 0);
}

INSTANTIATE_TEST_SUITE_P(Models, Overlap,
                         ::testing::Values("models/qwen3", "vision/qwen3.5", "drafting/deepseek-v3"),
                         fixture_name);

}  // namespace
}  // namespace moraine::testing
