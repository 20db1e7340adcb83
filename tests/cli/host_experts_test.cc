#include <gmock/gmock.h>

#include "base/json.h"
#include "base/machine_share.h"
#include "cli/serve/model_demand.h"
#include "device/table/devices.h"
#include "engine/open_model.h"
#include "engine/weights/expert_split.h"
#include "program.h"
#include "support/errors.h"

// --cpu-moe and its kin, as far as they go without a GPU.
namespace moraine::testing {
namespace {

class ExpertsOnTheHost : public ::testing::Test {
 protected:
  static constexpr int64_t kLayerBytes = int64_t{16} * 3 * 1024 * 2048 * 2;  // 192 MiB

  Outcome run(const std::string& command, std::vector<std::string> flags) const {
    flags.insert(flags.begin(), {command, folder.path()});
    return run_program(flags);
  }

  Json report(const std::string& command, std::vector<std::string> flags) const {
    flags.emplace_back("--json");
    const Outcome outcome = run(command, flags);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return parse_json(outcome.out, "the report");
  }

  const TempDir folder;
  const std::filesystem::path config = folder.write("config.json", R"({
    "model_type": "qwen3_moe", "torch_dtype": "bfloat16", "num_hidden_layers": 8, "hidden_size": 1024,
    "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 64, "intermediate_size": 512,
    "moe_intermediate_size": 2048, "num_experts": 16, "num_experts_per_tok": 2, "vocab_size": 1024,
    "max_position_embeddings": 512, "rope_theta": 10000})");
};

TEST_F(ExpertsOnTheHost, PlanShowsWhatTheFlagsMove) {
  const Json whole = report("plan", {"--device", "cuda"});
  EXPECT_EQ(whole["experts_on_host"], Json());
  const Json some = report("plan", {"--platform", "cuda", "-ncmoe", "3"});
  EXPECT_EQ(some["experts_on_host"]["layers"], Json({0, 1, 2}));
  EXPECT_EQ(some["experts_on_host"]["host_bytes"], 3 * kLayerBytes);
  EXPECT_EQ(some["weight_bytes_per_rank"], whole["weight_bytes_per_rank"].get<int64_t>() - 3 * kLayerBytes);

  const Outcome all = run("plan", {"--device", "cuda", "--cpu-moe", "--n-cpu-moe", "1", "--gpu-expert-bytes",
                                   "0", "--device-memory-bytes", "1G"});
  EXPECT_THAT(all.out, says("yes, in", "layers 0 to 7 (1.50 GiB) run on the CPU", "0 B for copies"));
}

TEST_F(ExpertsOnTheHost, PlanShowsTheSplitOfAModelThatDoesNotFit) {
  std::vector<std::string> flags = {"--device", "cuda", "--device-memory-bytes", "1600000000"};
  const Json plan = report("plan", flags);
  EXPECT_EQ(plan["fits"], false);
  EXPECT_EQ(plan["experts_on_host"]["automatic"], true);
  EXPECT_EQ(plan["experts_on_host"]["layers"], Json({0, 1, 2, 3}));
  EXPECT_GT(plan["experts_on_host"]["copy_bytes"], kLayerBytes);
  EXPECT_GE(plan["experts_on_host"]["cache_tokens"], 512);
  EXPECT_THAT(run("plan", flags).out, says("with no flag, the routed experts of layers 0 to 3"));
  flags.insert(flags.end(), {"--n-cpu-moe", "0"});
  EXPECT_EQ(report("plan", flags)["experts_on_host"], Json());
}

TEST_F(ExpertsOnTheHost, CopiesTakeNoMoreFromTheCacheThanAllOfThemNeed) {
  const Json split = report("plan", {"--device", "cuda", "--n-cpu-moe", "1", "--gpu-expert-bytes", "4G",
                                     "--device-memory-bytes", "8G"})["experts_on_host"];
  EXPECT_GT(split["copy_bytes"], kLayerBytes);
  EXPECT_LT(split["copy_bytes"], kLayerBytes / 8 * 9);
}

TEST_F(ExpertsOnTheHost, AmongSeveralModelsTheyStayInMemory) {
  const Checkpoint checkpoint = open_checkpoint(folder.path(), {.tokenizer = false, .weights = false});
  EngineOptions options{
      .device = {.name = "cuda"}, .model = {.dummy_weights = true}, .parallel = {.platform = "cuda"}};
  const auto demand = [&] { return cli::demand_of(runnable_model(checkpoint, options), options); };
  const auto fit_within = [&](int64_t limit) {
    const Model model = runnable_model(checkpoint, options);
    ThreadPool pool(1);
    const int64_t before = memory_limit();
    limit_memory(limit);
    const int64_t usable_bytes = host_device().open({pool})->usable_bytes();
    limit_memory(before);
    return place_host_experts(model, options, usable_bytes).fits;
  };
  const std::vector<Footprint> shares = share_memory({8 * kLayerBytes}, std::vector{demand()});

  options.device.host_experts.num_layers = 1;
  const int64_t with_parcels = demand().least.memory_bytes;
  EXPECT_TRUE(fit_within(with_parcels));
  EXPECT_FALSE(fit_within(with_parcels - 1));
  EXPECT_TRUE(fit_within(shares[0].memory_bytes)) << "had it split with no flag";
  EXPECT_FALSE(demand().can_use_more);

  options.device.host_experts.copy_bytes = 0;
  EXPECT_TRUE(fit_within(demand().least.memory_bytes));
  EXPECT_LT(demand().least.memory_bytes, with_parcels);
}

TEST_F(ExpertsOnTheHost, InspectShowsThemBesideTheOtherWeights) {
  EXPECT_EQ(report("inspect", {"--device", "cuda", "--n-cpu-moe", "99"})["host_expert_bytes"],
            8 * kLayerBytes);
  EXPECT_THAT(run("inspect", {"--device", "cuda", "--n-cpu-moe", "1"}).out, says("experts of layer 0 (192"));
}

TEST_F(ExpertsOnTheHost, TheCpuTakesTheFlagsAndChangesNothing) {
  const Outcome outcome = run("plan", {"--cpu-moe", "-tp", "2"});
  EXPECT_EQ(outcome.err, "");
  EXPECT_EQ(outcome.out, run("plan", {"-tp", "2"}).out);
  EXPECT_THAT(run("plan", {"--gpu-expert-bytes", "1G"}).err, says("--gpu-expert-bytes"));
}

TEST_F(ExpertsOnTheHost, WhatCannotWorkIsRefusedAtOnce) {
  EXPECT_THAT(run("bench", {"--device", "cuda", "-cmoe", "-pp", "2"}).err, says("--cpu-moe is for one GPU"));
  expect_failure(run("bench", {"--n-cpu-moe", "-1"}), 2, "--n-cpu-moe");
}

}  // namespace
}  // namespace moraine::testing
