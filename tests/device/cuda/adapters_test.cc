#include "device/cuda/engines.h"

// Adapters against peft.
namespace moraine::testing {
namespace {

class GpuAdapter : public ::testing::TestWithParam<std::string> {
 protected:
  void expect_peft(const Layout& layout) const {
    const Json expected = read_json(fixture(GetParam()) / "expected.json");
    const Checkpoint base = open_checkpoint(fixture("models/" + expected["base"].get<std::string>()));
    EngineOptions options = on_gpu({.model = {.dtype = "float32"}, .parallel = {.layout = layout}});
    options.model.lora_modules = {{"tuned", fixture(GetParam())}};
    Engine engine = engine_on_threads(base, options);
    const Output output =
        generate(engine, {.prompt = expected["tokens"], .max_tokens = 1, .prompt_logprobs = 0, .lora_id = 1});
    for (size_t at = 0; const double logprob : expected["logprobs"]) {
      ASSERT_NEAR(output.prompt_logprobs.at(at++).chosen.logprob, logprob, 1e-3) << "position " << at;
    }
  }
};

TEST_P(GpuAdapter, MatchesPeft) { expect_peft({}); }

TEST_P(GpuAdapter, AndSoDoTwoRanks) {
  if (!has_gpus(2)) GTEST_SKIP() << "it takes 2 GPUs";
  expect_peft({2});
  if (GetParam() != "lora/qwen3") expect_peft({2, 1, true});
}

INSTANTIATE_TEST_SUITE_P(Families, GpuAdapter,
                         ::testing::Values("lora/qwen3", "lora/qwen3-moe-wide-by-expert", "lora/deepseek-v4",
                                           "lora/gpt-oss"),
                         fixture_name);

}  // namespace
}  // namespace moraine::testing
