#include <gmock/gmock.h>

#include <map>
#include <sstream>

#include "base/file.h"
#include "base/json.h"
#include "program.h"
#include "support/errors.h"

namespace moraine::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

// Of a family that does not exist, so that it stays one that moraine cannot run.
constexpr std::string_view kStrangeConfig = R"({
  "architectures": ["StrangeForCausalLM"], "num_hidden_layers": 61, "num_nextn_predict_layers": 1,
  "hidden_size": 2048, "num_attention_heads": 16, "num_key_value_heads": 4, "vocab_size": 32000,
  "n_routed_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512})";

Outcome run_plan(const std::string& model, const std::string& flags) {
  std::istringstream words(flags);
  std::vector<std::string> arguments = {"plan", model};
  arguments.insert(arguments.end(), std::istream_iterator<std::string>(words), {});
  return run_program(arguments);
}

Json plan_of(const std::string& model, const std::string& flags = "") {
  const Outcome outcome = run_plan(model, flags + " --json");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return parse_json(outcome.out, "the plan");
}

std::vector<std::string> warnings_of(const Json& plan) { return plan.at("warnings"); }

TEST(Plan, TakesAPastedServeLineAndCountsAscendAsW8A8) {
  const Json plan =
      plan_of(tiny_model(),
              "-q ascend --host 0.0.0.0 --port 1 --profile --shutdown-timeout 5 --served-model-name a b -O3 "
              "-cc.cudagraph_mode=NONE --tool-call-parser hermes");
  EXPECT_THAT(warnings_of(plan), ElementsAre());
  EXPECT_LT(plan.at("weight_bytes_per_rank"), plan_of(tiny_model()).at("weight_bytes_per_rank"));
}

TEST(Plan, EndsTheDefaultGraphSizesAtTheCapacityOnA2) {
  const TempDir model;
  model.write("config.json", kStrangeConfig);
  EXPECT_EQ(plan_of(model.path(), "--platform a2 -tp 4 -dp 4 -ep --max-num-seqs 25").at("graph_sizes").back(),
            28);
}

TEST(Plan, GivesTheRulesOfAnAscendDeployment) {
  const TempDir model;
  model.write("config.json", kStrangeConfig);
  const std::string flags =
      "--platform a2 -tp 4 -dp 4 --enable-expert-parallel --max-num-seqs 32 --graph-batch-sizes 1,4,8,16 "
      R"(--speculative-config {"method":"mtp","num_speculative_tokens":2} --tokens 1,96,97)";
  const Json plan = plan_of(model.path(), flags);
  EXPECT_EQ(plan.at("moe"), true);
  EXPECT_EQ(plan.at("ep_size"), 16);
  EXPECT_EQ(plan.at("nodes"), 2);
  EXPECT_EQ(plan.at("mc2_capacity"), 96);
  EXPECT_EQ(plan.at("graph_sizes"), Json({12, 24, 48, 96}));
  EXPECT_EQ(plan.at("max_graphs"), 5);
  std::vector<std::string> steps;
  for (const Json& step : plan.at("dispatch")) {
    steps.push_back(to_text({step.at("tokens"), step.at("method"), step.at("graph_size")}));
    EXPECT_NE(step.at("reason"), "");
  }
  EXPECT_THAT(steps, ElementsAre(R"([1,"mc2-hierarchical",12])", R"([96,"mc2-hierarchical",96])",
                                 R"([97,"allgather",null])"));
  EXPECT_EQ(plan.at("estimated"), true);
  EXPECT_EQ(plan.at("kv_bytes_per_token"), 61 * 2 * 128 * 2);
  EXPECT_THAT(warnings_of(plan), ElementsAre(says("not supported", "StrangeForCausalLM")));

  EXPECT_THAT(run_plan(model.path(), flags).out,
              AllOf(ContainsRegex("dispatch +mc2-hierarchical up to 96 tokens, then allgather"),
                    ContainsRegex("97 +eager +allgather"), ContainsRegex("weights [^\n]*estimate"),
                    says("(1800 - 80 reserved) streams / 64 pieces a size / 5 streams a piece = 5 sizes")));
}

TEST(Plan, CountsWhatInspectCountsWithoutTheWeights) {
  for (const char* name : {"models/qwen3", "models/mixtral", "quantized/modelslim-moe"}) {
    const TempDir model;
    model.copy_fixture(name);
    const Json stored = parse_json(run_program({"inspect", model.path(), "--json"}).out, "the report");
    for (const auto& file : std::filesystem::directory_iterator(model.path())) {
      if (file.path().extension() == ".safetensors") resize_file(file, 0);
    }
    const Json plan = plan_of(model.path());
    EXPECT_EQ(plan.at("weight_bytes_per_rank"), stored.at("weight_bytes")) << name;
    EXPECT_EQ(plan.at("kv_bytes_per_token"), stored.at("kv_bytes_per_token")) << name;
    EXPECT_EQ(plan.at("estimated"), false) << name;
    EXPECT_THAT(warnings_of(plan), IsEmpty()) << name;
  }
}

TEST(Plan, ARankHoldsItsShareAndTheEstimateAgreesWithTheGraph) {
  Json config = parse_json(kStrangeConfig, "the config");
  config["num_experts"] = config["n_routed_experts"];
  config["num_hidden_layers"] = 8;
  config["max_position_embeddings"] = 4096;
  const TempDir files;
  const std::string strange = files.write("strange.json", to_text(config));
  config["architectures"] = {"Qwen3MoeForCausalLM"};
  const std::string known = files.write("known.json", to_text(config));

  const double whole = plan_of(known).at("weight_bytes_per_rank");
  const std::map<std::string, double> shares = {{"-dp 4", 1},
                                                {"-tp 4", 0.25},
                                                {"-tp 8 -ep", 0.125},
                                                {"-dp 3 -ep", 0.36},
                                                {"-tp 2 --quantization w8a8-dynamic", 0.25}};
  for (const auto& [flags, share] : shares) {
    const Json counted = plan_of(known, flags);
    const Json estimated = plan_of(strange, flags);
    const double bytes = counted.at("weight_bytes_per_rank");
    EXPECT_EQ(counted.at("estimated"), false) << flags;
    EXPECT_NEAR(bytes / whole, share, 0.01) << flags;
    EXPECT_NEAR(estimated.at("weight_bytes_per_rank").get<double>() / bytes, 1, 0.01) << flags;
    EXPECT_EQ(estimated.at("kv_bytes_per_token"), counted.at("kv_bytes_per_token")) << flags;
  }
}

TEST(Plan, AnImpossibleLayoutIsABrokenLimit) {
  const Json plan = plan_of(tiny_model(), "-tp 32");
  EXPECT_THAT(warnings_of(plan), ElementsAre(says("this layout cannot work", "heads")));
  EXPECT_EQ(plan.at("estimated"), true);
}

constexpr std::string_view kQwen3Moe235b = R"({
  "architectures": ["Qwen3MoeForCausalLM"], "num_hidden_layers": 94, "hidden_size": 4096, "head_dim": 128,
  "num_attention_heads": 64, "num_key_value_heads": 4, "vocab_size": 151936, "max_position_embeddings": 40960,
  "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 1536})";

TEST(Plan, OnAscendIsTheAnswerOfThatDevice) {
  const TempDir model;
  Json config = parse_json(kQwen3Moe235b, "the config");
  config["num_hidden_layers"] = 1;
  config["quantization_config"] = {{"quant_method", "fp8"}, {"weight_block_size", {128, 128}}};
  const std::string fp8 = model.write("fp8.json", to_text(config));
  EXPECT_THAT(warnings_of(plan_of(fp8, "--platform a3")),
              ElementsAre(says("would not start", "FP8", "W8A8")));
  EXPECT_THAT(warnings_of(plan_of(fp8, "--platform a3 --device cpu")), IsEmpty());
  EXPECT_THAT(warnings_of(plan_of(fixture("aligned/deepseek-v3"), "--platform a2")), IsEmpty());
  EXPECT_THAT(warnings_of(plan_of(fixture("aligned/deepseek-v3"), "--platform 310p")),
              ElementsAre(says("latent", "310P")));
}

// Its weights are 438 GiB, and a card has 53 GiB to spend.
TEST(Plan, SaysWhetherALayoutFitsAndWhichWould) {
  const TempDir model;
  model.write("config.json", kQwen3Moe235b);
  const Json on_four = plan_of(model.path(), "--platform a2 -tp 4");
  EXPECT_EQ(on_four.at("fits"), false);
  EXPECT_EQ(on_four.at("fitting_layout"), Json({{"tp_size", 8}, {"dp_size", 2}, {"ep_size", 16}}));
  EXPECT_EQ(plan_of(model.path(), "--platform a2 -tp 8 -dp 2 -ep").at("fits"), true);
  EXPECT_EQ(plan_of(model.path(), "--platform a2 -tp 4 --device-memory-bytes 160G").at("fits"), true);
}

// Two layers take 12 GiB with the vocabulary, and 4 KiB of cache a token.
TEST(Plan, TheCacheMustFitToo) {
  const TempDir model;
  Json config = parse_json(kQwen3Moe235b, "the config");
  config["num_hidden_layers"] = 2;
  config["max_position_embeddings"] = 1 << 20;
  model.write("config.json", to_text(config));
  EXPECT_EQ(plan_of(model.path()).at("fits"), nullptr);
  const std::string flags = "--platform a3 --device-memory-bytes 16G --max-model-len ";
  EXPECT_EQ(plan_of(model.path(), flags + "65536").at("fits"), true);
  EXPECT_EQ(plan_of(model.path(), flags + "65536 --gpu-memory-utilization 0.7").at("fits"), false);
  EXPECT_THAT(run_plan(model.path(), flags + "1048576").out,
              ContainsRegex("fits +no: .*of 1048576; -tp 2 -dp 1 .*would fit"));
  EXPECT_THAT(warnings_of(plan_of(model.path(), "--platform 310p --max-model-len 100000")),
              ElementsAre(says("65536")));
}

TEST(Plan, ADenseModelDispatchesNothing) {
  const Json plan = plan_of(tiny_model(), "--tokens 1,64 -dp 2 --enable-expert-parallel");
  EXPECT_EQ(plan.at("moe"), false);
  EXPECT_EQ(plan.at("dispatch"), Json::array());
  EXPECT_EQ(plan.at("max_graphs"), nullptr);
  EXPECT_THAT(warnings_of(plan), ElementsAre(says("dense")));
}

TEST(Plan, WhatWouldStopTheEngineIsAWarningAndNonsenseIsAnError) {
  EXPECT_THAT(warnings_of(plan_of(tiny_model(), "--max-model-len 1m")), Contains(says("would not start")));
  const TempDir model;
  const Json plan = plan_of(model.write("empty.json", "{}"));
  EXPECT_EQ(plan.at("weight_bytes_per_rank"), nullptr);
  EXPECT_THAT(warnings_of(plan), ElementsAre(says("not supported"), says("num_hidden_layers")));

  for (const std::string& path : {tiny_model(), model.write("strange.json", kStrangeConfig).string()}) {
    for (const auto& [flag, status] : {std::pair{"--quantization", 1}, {"--platform", 1}, {"--tokens", 2}}) {
      const Outcome outcome = run_plan(path, fmt::format("{} nonsense", flag));
      EXPECT_EQ(outcome.status, status) << flag;
      EXPECT_THAT(outcome.err, says(flag, "nonsense"));
      EXPECT_EQ(outcome.out, "");
    }
  }
}

TEST(Plan, TakesEverySampleConfigOnEveryPlatform) {
  if (!exists(shared("samples/configs"))) GTEST_SKIP() << "../shared is absent";
  for (const auto& file : std::filesystem::directory_iterator(shared("samples/configs"))) {
    const bool is_moe = read_text(file).find("num_experts_per_tok") != std::string::npos;
    for (const char* platform : {"cpu", "cuda", "a2", "a3", "a5", "310p"}) {
      SCOPED_TRACE(file.path().string() + " on " + platform);
      const Json plan = plan_of(file.path(), fmt::format("--platform {} -tp 2 -dp 4 -ep", platform));
      EXPECT_EQ(plan.at("moe"), is_moe);
      EXPECT_EQ(plan.at("dispatch").empty(), !is_moe);
      EXPECT_FALSE(plan.at("graph_sizes").empty());
      EXPECT_GT(plan.at("weight_bytes_per_rank").get<int64_t>(), 0);
      EXPECT_GT(plan.at("kv_bytes_per_token").get<int64_t>(), 0);
      EXPECT_THAT(warnings_of(plan), Contains(says("not supported")).Times(plan.at("estimated") ? 1 : 0));
    }
  }
}

}  // namespace
}  // namespace moraine::testing
