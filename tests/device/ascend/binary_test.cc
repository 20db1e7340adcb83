#include <sstream>

#include "base/json.h"
#include "cli/program.h"
#include "support/errors.h"

// The ordinary binary, which finds the stand-in as it would find CANN.
namespace moraine::testing {
namespace {

using Words = std::vector<std::string>;

Words words_of(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

Outcome on_stand_in(const std::string& command, const std::string& model, const std::string& flags,
                    const std::string& environment = "", const std::string& input = "") {
  Words arguments = words_of("--device ascend --skip-tokenizer-init --threads 1 --max-num-seqs 4 " + flags);
  arguments.insert(arguments.begin(), {command, fixture("aligned") / model});
  Words launcher = words_of(environment);
  launcher.insert(
      launcher.begin(),
      {"/usr/bin/env",
       "LD_LIBRARY_PATH=" +
           (std::filesystem::path(moraine_binary()).parent_path() / "ascend-simulator").string()});
  return Program(arguments, input, -1, launcher).wait();
}

Outcome bench_on_stand_in(const std::string& flags, const std::string& environment) {
  return on_stand_in("bench", "qwen3", "--input-len 4 --output-len 2 " + flags, environment);
}

TEST(Binary, WithoutCannSaysWhatIsMissing) {
  expect_failure(run_program({"bench", fixture("aligned/qwen3"), "--device", "ascend"}), 1, "set_env.sh");
}

TEST(Binary, TheSocChoosesThePlatform) {
  for (const std::string soc : {"a2", "a3", "310p"}) {
    const Outcome plan = on_stand_in("plan", "qwen3-moe", "--json", "ASCEND_SIMULATOR_SOC=" + soc);
    EXPECT_EQ(parse_json(plan.out, "the plan").at("platform"), soc);
  }
  EXPECT_THAT(bench_on_stand_in("--platform a3", "ASCEND_SIMULATOR_SOC=a2").err,
              says("Ascend910B", "not a3"));
}

TEST(Binary, RanksInProcessesDispatchByMc2) {
  const Json one = read_json(fixture("aligned/deepseek-v3/expected.json"))["cases"][1];
  const Json body = {{"prompt", one["tokens"]},
                     {"max_tokens", one["greedy"].size()},
                     {"temperature", 0},
                     {"return_token_ids", true}};
  const Outcome outcome = on_stand_in(
      "run-batch", "deepseek-v3",
      R"(-i - -tp 2 -dp 2 -ep --moe-dispatcher mc2 --speculative-config {"method":"mtp","num_speculative_tokens":1})",
      "", to_text({{"custom_id", "a"}, {"method", "POST"}, {"url", "/v1/completions"}, {"body", body}}));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(parse_json(outcome.out, "a reply")["response"]["body"]["choices"][0]["token_ids"], one["greedy"]);
  EXPECT_THAT(outcome.err, says("4 NPUs", "mc2 up to 8 tokens", "make check-npu"));
}

// A3's operators take rows of 1,024 and more. The hierarchical one has a large window, which the device must
// ask for.
TEST(Binary, SixteenA3sDispatchHierarchically) {
  const TempDir model;
  model.write("config.json", R"({
    "architectures": ["Qwen3MoeForCausalLM"], "vocab_size": 64, "hidden_size": 1024, "num_hidden_layers": 1,
    "max_position_embeddings": 128, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 64,
    "num_experts": 16, "num_experts_per_tok": 2, "moe_intermediate_size": 32})");
  const Outcome outcome = on_stand_in("bench", model.path(),
                                      "--load-format dummy --input-len 4 --output-len 2 --repeats 1 -tp 2 "
                                      "-dp 8 -ep --moe-dispatcher mc2-hierarchical",
                                      "ASCEND_SIMULATOR_SOC=a3");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, says("mc2-hierarchical up to", "HCCL_BUFFSIZE=405"));
}

// Two layers make three pieces a size, beside the one stream that launches them.
TEST(Binary, AGraphSizeTakesTheStreamsThatTheBudgetCounts) {
  EXPECT_EQ(bench_on_stand_in("--cudagraph-capture-sizes 1,2", "ASCEND_SIMULATOR_STREAMS=7").status, 0);
  const Outcome outcome = bench_on_stand_in("--cudagraph-capture-sizes 1,2", "ASCEND_SIMULATOR_STREAMS=6");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, says("aclmdlRICapture", "207008", "--max-graphs"));
}

TEST(Binary, TooFewNpusOrTooLittleMemoryIsNamed) {
  EXPECT_THAT(bench_on_stand_in("-tp 2", "ASCEND_RT_VISIBLE_DEVICES=3").err,
              says("each rank needs an NPU", "shows 1"));
  EXPECT_THAT(bench_on_stand_in("", "ASCEND_SIMULATOR_MEMORY_BYTES=100000").err,
              says("too large for the NPU's memory"));
}

}  // namespace
}  // namespace moraine::testing
