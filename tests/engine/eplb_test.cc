#include <gtest/gtest.h>

#include <fstream>

#include "base/json.h"
#include "engine/balancing/load_file.h"
#include "engine/memory/model_sizes.h"
#include "engine/open_model.h"
#include "support/errors.h"
#include "support/fixture_cases.h"
#include "support/oracle.h"

namespace moraine::testing {
namespace {

EngineOptions with_eplb(const Layout& layout, const EplbOptions& eplb) {
  EngineOptions options{.device = {.threads = 1}, .model = {.dtype = "float32"}};
  options.cache = {.kv_cache_memory_bytes = 16 << 20, .enable_prefix_caching = false};
  options.parallel = {.layout = layout, .eplb = eplb};
  return options;
}

void expect_transformers(Engine& engine, const Checkpoint& checkpoint) {
  const std::vector<Json> cases = read_json(checkpoint.folder / "expected.json")["cases"];
  for (size_t i = 0; const Output& output : run_cases(engine, checkpoint, cases)) {
    const Json& expected = cases[i++];
    ASSERT_EQ(output.tokens, expected["greedy"].get<std::vector<Token>>());
    for (size_t at = 0; const PositionLogprobs& position : output.prompt_logprobs) {
      ASSERT_NEAR(position.chosen.logprob, expected["logprobs"][at++].get<double>(), 1e-3);
    }
  }
}

void serve_through_rebalancings(const std::string& model, const EngineOptions& options) {
  SCOPED_TRACE(model);
  const Checkpoint checkpoint = open_checkpoint(fixture(model));
  Engine engine = engine_on_threads(checkpoint, options);
  for (int round = 0; round < 2000 && engine.stats().num_expert_rebalances < 3; ++round) {
    ASSERT_NO_FATAL_FAILURE(expect_transformers(engine, checkpoint));
  }
  EXPECT_GE(engine.stats().num_expert_rebalances, 3);
  expect_transformers(engine, checkpoint);
}

constexpr int kInterval = 3;

TEST(Eplb, MovesExpertsUnderEveryDispatcherWhileAnswersStayRight) {
  for (const DispatchMethod method : {DispatchMethod::allgather, DispatchMethod::all2allv,
                                      DispatchMethod::mc2, DispatchMethod::mc2_hierarchical}) {
    EngineOptions options = with_eplb({2, 2, true}, {true, 2, kInterval, /*num_redundant_experts=*/3});
    options.parallel.moe_dispatcher = method;
    options.parallel.ranks_per_node = 2;
    serve_through_rebalancings("models/qwen3-moe-wide", options);
  }
}

TEST(Eplb, MovesExpertsWithBiasesAndInPipelineStagesAndBesideADraftHead) {
  serve_through_rebalancings("models/gpt-oss", with_eplb({1, 2, true}, {true, kInterval, kInterval, 1}));
  EngineOptions options = with_eplb({1, 3, true}, {true, kInterval, kInterval});
  options.parallel.num_stages = 3;
  options.speculation = fixed({Speculation::Method::mtp, 2});
  serve_through_rebalancings("models/deepseek-v3", options);
}

TEST(Eplb, TakesNoExpertFromAFileThatWasOverwritten) {
  const TempDir folder;
  std::filesystem::copy(fixture("models/qwen3-moe-wide"), folder.path());
  const Checkpoint checkpoint = open_checkpoint(folder.path());
  Engine engine = engine_on_threads(checkpoint, with_eplb({1, 2, true}, {true, kInterval, kInterval}));
  const std::filesystem::path weights = folder.path() / "model.safetensors";
  const std::string zeros(file_size(weights), '\0');
  std::fstream(weights) << zeros;
  for (int round = 0; round < 20; ++round) ASSERT_NO_FATAL_FAILURE(expect_transformers(engine, checkpoint));
  EXPECT_EQ(engine.stats().num_expert_rebalances, 0);
}

TEST(Eplb, BlocksOnDiskAreOfOnePlacement) {
  const Checkpoint checkpoint = open_checkpoint(fixture("models/qwen3-moe-wide"));
  const TempDir folder;
  const auto num_cached_with = [&](int hottest) {
    std::vector<int64_t> load(19, 1);
    load[hottest] = 100;
    write_expert_loads(folder.path() / "load.json", {{0, load}});
    EngineOptions options = with_eplb({1, 2, true}, {.load_file = folder.path() / "load.json"});
    options.cache = {.kv_cache_memory_bytes = 16 << 20, .prefix_cache_dir = folder.path() / "blocks"};
    Engine engine = engine_on_threads(checkpoint, options);
    return generate(engine, greedy_request(std::vector<Token>(40, 5), 1)).num_cached_tokens;
  };
  EXPECT_EQ(num_cached_with(3), 0);
  EXPECT_EQ(num_cached_with(3), 32);
  EXPECT_EQ(num_cached_with(4), 0);
}

TEST(Eplb, CountsOnlyTheExpertsThatARankHolds) {
  const Checkpoint checkpoint = open_checkpoint(fixture("models/qwen3-moe-wide"));
  const auto bytes = [&](const EplbOptions& eplb) {
    return weight_bytes(open_model(checkpoint, with_eplb({1, 4, true}, eplb), 1));
  };
  EXPECT_EQ(bytes({.is_enabled = true}), bytes({}));
  constexpr int kExpertBytes = 3 * 38 * 17 * 2;
  EXPECT_EQ(bytes({.is_enabled = true, .num_redundant_experts = 4}), bytes({}) + 2 * kExpertBytes);
  EXPECT_THAT([&] { bytes({.is_enabled = true, .num_redundant_experts = 58}); }, fails_with("with 57"));
}

TEST(Eplb, StartsFromSavedLoadWithBitsThatDependOnNoBatch) {
  const Checkpoint checkpoint = open_checkpoint(fixture("models/qwen3-moe-wide"));
  const TempDir folder;
  const std::string file = folder.path() / "load.json";
  ExpertLoads counted;
  {
    Engine engine(checkpoint, with_eplb({}, {.saved_file = file}));
    expect_transformers(engine, checkpoint);
    counted = engine.stats().expert_tokens;
  }
  EXPECT_EQ(read_expert_loads(file, open_model(checkpoint, {}).shape), counted);
  EXPECT_EQ(std::filesystem::status(file).permissions(),
            std::filesystem::perms::owner_read | std::filesystem::perms::owner_write);

  EngineOptions options = with_eplb({2, 2, true}, {.num_redundant_experts = 5, .load_file = file});
  options.model = {.quantization = "w8a8-dynamic"};
  Engine engine = engine_on_threads(checkpoint, options);
  std::vector<Request> requests;
  for (Token token = 1; token < 9; ++token) {
    requests.push_back(greedy_request(std::vector(token, token), 12));
    requests.back().logprobs = 1;
  }
  for (size_t i = 0; std::future<Output> & together : start_together(engine, requests)) {
    const Output output = together.get();
    EXPECT_TRUE(output.logprobs == generate(engine, requests[i++]).logprobs);
  }
}

TEST(Eplb, RefusesWhatCannotWork) {
  const Checkpoint checkpoint = open_checkpoint(fixture("models/qwen3-moe-wide"));
  const TempDir folder;
  const auto starting = [&](const Layout& layout, const EplbOptions& eplb) {
    return [=] { const Engine engine(checkpoint, with_eplb(layout, eplb)); };
  };
  const auto from = [&](std::string_view text) {
    return starting({1, 2, true}, {.load_file = folder.write("load.json", text)});
  };
  EXPECT_THAT(starting({2}, {true}), fails_with("--enable-eplb", "--enable-expert-parallel"));
  EXPECT_THAT(starting({}, {.saved_file = folder.path() / "absent/load.json"}), fails_with("cannot write"));
  EXPECT_THAT(from(R"({"version": 2})"), fails_with("load.json", "version"));
  EXPECT_THAT(from(R"({"version": 1, "expert_tokens": {"0": [1, 2]}})"), fails_with("19 experts"));
  EXPECT_THAT(from(R"({"version": 1, "expert_tokens": {"2": []}})"), fails_with("2 layers"));
  EXPECT_THAT(from(R"({"version": 1, "expert_tokens": {}})"), fails_with("no layer"));
}

}  // namespace
}  // namespace moraine::testing
