#include <gtest/gtest.h>

#include "engine/memory/deployment.h"
#include "engine/memory/model_sizes.h"
#include "engine/open_model.h"
#include "support/errors.h"
#include "support/oracle.h"

namespace moraine::testing {
namespace {

Request long_request(int length, int max_tokens) {
  Request request{.sampling = {.temperature = 0}, .max_tokens = max_tokens, .logprobs = 2};
  for (int at = 0; at < length; ++at) request.prompt.push_back(3 + at * at % 37);
  return request;
}

// Every layer of this Mixtral has a window, and some of this Qwen2.
TEST(SlidingWindows, ServeARequestThatFullLayersCouldNotHoldInTheSameMemory) {
  for (const auto& [name, num_blocks] : {std::pair("models/mixtral", 16), {"models/qwen2", 50}}) {
    const Checkpoint checkpoint = open_checkpoint(fixture(name));
    const Request request = long_request(200, 40);
    Engine roomy(checkpoint, {});
    Engine tight(checkpoint,
                 {.model = {.max_model_len = 240}, .cache = {.block_size = 4, .num_blocks = num_blocks}});
    const Output expected = generate(roomy, request);
    EXPECT_TRUE(generate(tight, request).logprobs == expected.logprobs) << name;
    EXPECT_EQ(tight.stats().num_preemptions, 0);
  }
}

Deployment deploy_qwen2(const EngineOptions& options) {
  const Model model = open_model(open_checkpoint(fixture("models/qwen2")), options);
  return plan_deployment(model, options, plan_memory(model, options, {int64_t{1} << 32}));
}

TEST(SlidingWindows, LeaveToFullLayersOnlyWhatTheyHaveNoUseFor) {
  const Deployment tight = deploy_qwen2({.cache = {.num_blocks = 20}});
  EXPECT_EQ(tight.capacity.cache_groups.at(1).num_blocks, 20);

  const Deployment roomy = deploy_qwen2({.scheduler = {.max_num_seqs = 1}, .cache = {.num_blocks = 2000}});
  EXPECT_LE(roomy.cache_bytes, 100 * tight.cache_bytes);
  EXPECT_GT(roomy.capacity.cache_groups[0].num_blocks, 2000);
}

TEST(SlidingWindows, ConversationsThatTakeTurnsKeepTheirPrefixes) {
  Engine engine(open_checkpoint(fixture("models/qwen2")),
                {.scheduler = {.max_num_seqs = 1, .max_num_batched_tokens = 16}});
  for (const int expected : {0, 192}) {
    for (const Token first : {1, 2, 3}) {
      Request request = long_request(200, 30);
      request.prompt[0] = first;
      EXPECT_EQ(generate(engine, request).num_cached_tokens, expected);
    }
  }
}

// Its layers compress by 4 and by 128.
TEST(CompressedLayers, HoldABlockOnlyWhereAnEntryEnds) {
  const EngineOptions options{.model = {.max_model_len = 4096}, .cache = {.kv_cache_memory_bytes = 1 << 20}};
  const Model model = open_model(open_checkpoint(fixture("models/deepseek-v4")), options);
  const Capacity capacity =
      plan_deployment(model, options, plan_memory(model, options, {int64_t{1} << 32})).capacity;
  const auto num_blocks = [&](int ratio) {
    return capacity.cache_groups[capacity.find_group({.compress_ratio = ratio})].num_blocks;
  };
  EXPECT_GE(num_blocks(4), 4096 / 16);
  EXPECT_EQ(num_blocks(128), ceil_div(num_blocks(4), 128 / 16));
}

TEST(CompressedLayers, ShareATightCacheByWholeWindows) {
  EngineOptions options{.model = {.max_model_len = 1024}};
  const Checkpoint checkpoint = open_checkpoint(fixture("models/deepseek-v4"));
  const Model model = open_model(checkpoint, options);
  int64_t needed = 0;
  for (const Retention group : retentions_of(model.graph)) {
    needed += block_bytes(model, options, group) *
              (group.window > 0 ? group.blocks_in_window(16) : group.count_blocks(1024 / 16, 16));
  }
  options.cache.kv_cache_memory_bytes = needed + needed / 50;
  Engine tight(checkpoint, options);
  Engine roomy(checkpoint, {});
  const Request request = long_request(1000, 24);
  EXPECT_TRUE(generate(tight, request).logprobs == generate(roomy, request).logprobs);
}

}  // namespace
}  // namespace moraine::testing
