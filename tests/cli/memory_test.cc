#include <gmock/gmock.h>

#include <csignal>
#include <fstream>

#include "base/json.h"
#include "program.h"
#include "support/errors.h"
#include "support/sanitizers.h"

// Models that are larger than memory, and what `inspect` and `plan` say of fitting.
namespace moraine::testing {
namespace {

using ::testing::Contains;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

// 100 MiB, nearly all of it experts.
constexpr std::string_view kWideConfig = R"({
  "model_type": "qwen3_moe", "num_hidden_layers": 2, "hidden_size": 512, "num_attention_heads": 8,
  "num_key_value_heads": 2, "head_dim": 64, "intermediate_size": 512, "moe_intermediate_size": 256,
  "num_experts": 64, "num_experts_per_tok": 2, "vocab_size": 1024, "max_position_embeddings": 512})";

class WideModel : public ::testing::Test {
 protected:
  std::vector<std::string> command(const std::string& name, std::vector<std::string> flags) const {
    flags.insert(flags.begin(),
                 {name, folder.path(), "--load-format", "dummy", "--skip-tokenizer-init", "--threads", "1"});
    return flags;
  }

  const TempDir folder;
  const std::string config = folder.write("config.json", kWideConfig);
};

int64_t own_memory_bytes(const Program& program) {
  std::ifstream status("/proc/" + std::to_string(program.pid()) + "/status");
  for (std::string word; status >> word && word != "RssAnon:";) {
  }
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes << 10;
}

TEST_F(WideModel, RunsWithNoFlagInLessMemoryAndGivesTheSameBits) {
  constexpr std::string_view kLine = R"({"custom_id": "a", "method": "POST", "url": "/v1/completions",
      "body": {"prompt": [9, 8, 7], "max_tokens": 40, "temperature": 0, "logprobs": 1, "ignore_eos": true}})";
  const std::string line = to_text(parse_json(kLine, "the line"));
  const auto choices = [](const Outcome& outcome) {
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return parse_json(outcome.out, "the reply")["response"]["body"]["choices"];
  };
  const Outcome roomy = run_program(command("run-batch", {"-i", "-"}), line);
  EXPECT_THAT(roomy.err, Not(HasSubstr("packed weights")));
  if (kIsSanitized) GTEST_SKIP() << "a sanitizer's own memory counts against the limit";
  const Outcome tight =
      Program(command("run-batch", {"-i", "-"}), line, -1, {"/usr/bin/prlimit", "--data=290000000"}).wait();
  EXPECT_THAT(tight.err, says("memory has room for", "% of the experts", "Expect", "temporary file in /"));
  EXPECT_EQ(choices(tight), choices(roomy));
}

TEST_F(WideModel, HoldsNoMoreThanItIsAllowed) {
  Program whole(command("serve", {"--port", "0"}));
  Program mapped(command("serve", {"--port", "0", "--weight-memory-bytes", "4M"}));
  port_of(whole);
  port_of(mapped);
  if (!kIsSanitized) {
    EXPECT_GT(own_memory_bytes(whole) - own_memory_bytes(mapped), 90 << 20);
  }
  mapped.signal(SIGTERM);
  EXPECT_THAT(mapped.wait().err, says("4.00 MiB that --weight-memory-bytes allows"));
}

TEST_F(WideModel, InspectNamesWhatWouldFit) {
  const auto inspect = [&](const std::string& bytes) {
    const Outcome outcome = run_program({"inspect", config, "--weight-memory-bytes", bytes, "--json"});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return parse_json(outcome.out, "the report");
  };
  const Json roomy = inspect("200M");
  EXPECT_EQ(roomy["fits"], true);
  EXPECT_TRUE(roomy["ways_to_fit"].empty());
  const Json tight = inspect("35M");
  EXPECT_EQ(tight["fits"], false);
  EXPECT_THAT(tight["ways_to_fit"].get<std::vector<std::string>>(),
              ::testing::ElementsAre(HasSubstr("--quantization w4a8"), HasSubstr("Q4_K_M"),
                                     HasSubstr("--weight-cache-dir")));
  EXPECT_THAT(run_program({"inspect", config, "--weight-memory-bytes", "35M"}).out,
              ContainsRegex("fits this machine +no: [^\n]*\n +- --quantization w4a8"));
}

TEST(Inspect, AddsSlidingWindowsToARequestsCache) {
  const TempDir folder;
  const std::string config = folder.write("model.json", R"({
    "model_type": "qwen3", "num_hidden_layers": 3, "hidden_size": 64, "num_attention_heads": 4,
    "num_key_value_heads": 2, "head_dim": 16, "intermediate_size": 64, "vocab_size": 100,
    "max_position_embeddings": 1024, "use_sliding_window": true, "sliding_window": 64,
    "layer_types": ["full_attention", "sliding_attention", "sliding_attention"]})");
  const Outcome outcome = run_program({"inspect", config, "--json"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Json report = parse_json(outcome.out, "the report");
  constexpr int kLayerBytes = 2 * 2 * 16 * 2;
  EXPECT_EQ(report["window_bytes"], 2 * (64 + 16) * kLayerBytes);  // a window begins anywhere in a block
  EXPECT_EQ(report["kv_bytes_per_request"], (1024 + 2 * 80) * kLayerBytes);
}

TEST(WeightFlags, AreNotForCudaAndNeedAFolder) {
  for (const char* flag : {"--weight-memory-bytes", "--weight-cache-dir"}) {
    EXPECT_THAT(run_program(on_tiny_model("bench", {"--device", "cuda", flag, "1"})).err,
                says(flag, "is for --device cpu"));
  }
  expect_failure(run_program(on_tiny_model("bench", {"--weight-cache-dir", tiny_model() + "/config.json"})),
                 1, "cannot make the folder");
}

TEST(Plan, WarnsOfWhatCudaLacks) {
  const auto warnings = [](const std::string& device, const std::string& overrides) {
    const Outcome outcome = run_program(
        {"plan", fixture("models/deepseek-v32"), "--device", device, "--hf-overrides", overrides, "--json"});
    return parse_json(outcome.out, "the plan")["warnings"].get<std::vector<std::string>>();
  };
  const std::string many_keys = R"({"index_topk": 4097})";
  EXPECT_THAT(warnings("cuda", many_keys), Contains(says("the op select_keys", "has no CUDA kernel")));
  EXPECT_THAT(warnings("cpu", many_keys), Not(Contains(HasSubstr("kernel"))));
  EXPECT_THAT(warnings("cuda", "{}"), Not(Contains(HasSubstr("kernel"))));
}

}  // namespace
}  // namespace moraine::testing
