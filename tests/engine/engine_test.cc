#include "engine/engine.h"

#include <gtest/gtest.h>

#include <numeric>

#include "base/json.h"
#include "engine/memory/deployment.h"
#include "engine/open_model.h"
#include "support/errors.h"
#include "support/generate.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::Pair;

class Running : public ::testing::Test {
 protected:
  static Request greedy(int prompt_length, int max_tokens) {
    Request request{.prompt = std::vector<Token>(prompt_length),
                    .sampling = {.temperature = 0},
                    .max_tokens = max_tokens};
    std::iota(request.prompt.begin(), request.prompt.end(), 3);
    return request;
  }

  Deployment plan(const EngineOptions& options, int64_t memory_bytes = int64_t{1} << 32) const {
    check_options(options);
    const Model model = open_model(checkpoint, options);
    return plan_deployment(model, options, plan_memory(model, options, {memory_bytes}));
  }

  const Checkpoint checkpoint = open_checkpoint(fixture("models/qwen3"));
};

TEST_F(Running, EndsAtAStopTokenTheLimitOrTheModelsLength) {
  Engine engine(checkpoint, {.model = {.max_model_len = 32}});
  Request request = greedy(5, 4);
  request.sampling.logit_bias = {{9, 100}};
  EXPECT_THAT(generate(engine, request).tokens, ElementsAre(9, 9, 9, 9));
  request.stop_tokens = {9};
  request.min_tokens = 2;
  const Output stopped = generate(engine, request);
  EXPECT_EQ(stopped.finish, FinishReason::stop);
  EXPECT_THAT(stopped.tokens, ElementsAre(::testing::Ne(9), ::testing::Ne(9), 9));

  const Output cut = generate(engine, greedy(29, 100));
  EXPECT_EQ(cut.finish, FinishReason::length);
  EXPECT_EQ(cut.tokens.size(), 3);
}

TEST_F(Running, ScoresAWholePromptThoughItIsCached) {
  Engine engine(checkpoint, {.model = {.max_model_len = 100}});
  Request request = greedy(100, 0);
  request.prompt_logprobs = 2;
  const Output cold = generate(engine, request);
  EXPECT_TRUE(cold.tokens.empty());
  EXPECT_EQ(cold.prompt_logprobs.size(), 99);
  EXPECT_TRUE(generate(engine, request).prompt_logprobs == cold.prompt_logprobs);
}

TEST_F(Running, AWarmPrefixGivesTheBitsOfAColdOne) {
  Engine engine(checkpoint, {});
  Request request = greedy(70, 8);
  request.logprobs = 5;
  const Output cold = generate(engine, request);
  std::vector<std::future<Output>> others;
  for (int other = 1; other <= 7; ++other) others.push_back(start(engine, greedy(9 * other, 30)));
  const Output warm = generate(engine, request);
  EXPECT_EQ(cold.num_cached_tokens, 0);
  EXPECT_EQ(warm.num_cached_tokens, 64);
  EXPECT_TRUE(warm.logprobs == cold.logprobs);
}

TEST_F(Running, CancellingFreesTheSlotForTheNextRequest) {
  Engine engine(checkpoint, {.scheduler = {.max_num_seqs = 1}});
  std::promise<void> started;
  std::promise<void> cancelled;
  int num_outputs = 0;
  const RequestId id = engine.submit(greedy(40, 2000), [&](const Output&) {
    if (++num_outputs == 1) {
      started.set_value();
      cancelled.get_future().wait();
    }
    return true;
  });
  started.get_future().wait();
  engine.cancel(id);
  cancelled.set_value();
  EXPECT_EQ(generate(engine, greedy(5, 3)).tokens.size(), 3);
  EXPECT_EQ(num_outputs, 1);
  EXPECT_EQ(engine.stats().num_used_blocks, 0);
}

TEST_F(Running, AStepReplaysTheSmallestPlanThatHoldsIt) {
  Engine engine(checkpoint, {.graphs = {.capture_sizes = {8, 2, 2}}});
  generate(engine, greedy(3, 4));
  generate(engine, greedy(9, 1));
  EXPECT_THAT(engine.stats().num_replays, ElementsAre(Pair(2, 3), Pair(8, 1)));
  EXPECT_EQ(engine.stats().num_eager_steps, 1);
}

TEST_F(Running, RefusesARequestThatCannotRunAndServesTheNext) {
  Engine engine(checkpoint, {.cache = {.num_blocks = 8}});
  EXPECT_EQ(engine.limits().max_model_len, 128);
  EXPECT_THAT([&] { generate(engine, greedy(200, 1)); }, fails_with("200 tokens", "128"));
  EXPECT_THAT([&] { generate(engine, greedy(0, 1)); }, fails_with("empty"));
  EXPECT_THAT([&] { generate(engine, {.prompt = {1, -1}}); }, fails_with("-1", "vocabulary"));
  EXPECT_THAT(([&] { generate(engine, {.prompt = {1}, .sampling = {.logit_bias = {{99999, 1}}}}); }),
              fails_with("99999", "logit_bias"));
  EXPECT_EQ(generate(engine, greedy(5, 200)).tokens.size(), 123);
}

TEST_F(Running, RefusesOptionsThatCannotWork) {
  EXPECT_THAT(([&] { plan({.model = {.max_model_len = 512}, .cache = {.num_blocks = 8}}); }),
              fails_with("128 tokens", "--max-model-len"));
  EXPECT_THAT([&] { plan({.model = {.max_model_len = 1 << 22}}); },
              fails_with("--max-model-len", "positions"));
  EXPECT_THAT([&] { plan({}, 100'000); }, fails_with("too large", "--quantization"));
  EXPECT_THAT([&] { plan({.cache = {.kv_cache_memory_bytes = int64_t{1} << 40}}); },
              fails_with("--kv-cache-memory-bytes"));
  EXPECT_THAT([&] { plan({.scheduler = {.max_num_batched_tokens = 1 << 20}}, 1 << 29); },
              fails_with("activations", "--max-num-batched-tokens"));
  EXPECT_THAT([&] { plan({.cache = {.block_size = 0}}); }, fails_with("--block-size is 0"));
  EXPECT_THAT([&] { plan({.graphs = {.capture_sizes = {-1}}}); }, fails_with("graph size is -1"));
  EXPECT_THAT([&] { plan({.model = {.dtype = "int3"}}); }, fails_with("--dtype int3"));
  EXPECT_THAT([&] { plan({.model = {.quantization = "hqq"}}); }, fails_with("hqq", "w8a8-dynamic"));
  EXPECT_THAT([&] { Engine(checkpoint, {.model = {.quantization = "ascend"}}); },
              fails_with("ascend", "this one is not"));
  EXPECT_THAT([&] { Engine(checkpoint, {.device = {.instruction_set = "mmx"}}); },
              fails_with("mmx", "portable"));
}

TEST(OpenModel, TheFloatHeadOfAW8a8CheckpointIsRoundedUnlessADtypeIsGiven) {
  const auto head_of = [](const Json& quantization, const std::string& dtype) {
    const TempDir folder;
    Json config = read_json(fixture("models/qwen3/config.json"));
    config.update(Json{{"vocab_size", 40'000}, {"dtype", "bfloat16"}});
    config.update(quantization);
    folder.write("config.json", to_text(config));
    const Model model = open_model(open_checkpoint(folder.path(), {.tokenizer = false, .weights = false}),
                                   {.model = {.dtype = dtype, .dummy_weights = true}});
    const auto last =
        std::ranges::find_if(model.graph.nodes.rbegin(), model.graph.nodes.rend(),
                             [](const Node& node) { return std::holds_alternative<op::Linear>(node.op); });
    return model.graph.matrices[std::get<op::Linear>(last->op).matrix].format.element;
  };
  const Json w8a8 = {{"quantize", "w8a8_dynamic"}};
  EXPECT_EQ(head_of(w8a8, "auto"), Element::int8);
  EXPECT_EQ(head_of(w8a8, "bfloat16"), Element::bf16);
  EXPECT_EQ(head_of(w8a8, "float32"), Element::bf16);
  EXPECT_EQ(head_of({{"quantize", "w8a16"}}, "auto"), Element::bf16);
  EXPECT_EQ(head_of(Json::object(), "auto"), Element::bf16);
}

}  // namespace
}  // namespace moraine::testing
