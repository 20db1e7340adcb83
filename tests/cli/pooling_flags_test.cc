#include <gmock/gmock.h>

#include "base/json.h"
#include "cli/run_batch/fingerprint.h"
#include "program.h"

namespace moraine::testing {
namespace {

Outcome inspect_pooling(const std::string& name, std::vector<std::string> flags = {}) {
  flags.insert(flags.begin(), {"inspect", fixture(name), "--json"});
  return run_program(flags);
}

std::string pooling_of(const std::string& name, const std::vector<std::string>& flags = {}) {
  const Outcome outcome = inspect_pooling(name, flags);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return parse_json(outcome.out, "the report").value("pooling", "none");
}

TEST(PoolingFlags, InspectSaysWhatAnEncoderGives) {
  const Json report = parse_json(inspect_pooling("pooling/bert-mean").out, "the report");
  EXPECT_EQ(report["family"], "BERT");
  EXPECT_EQ(report["task"], "embed");
  EXPECT_EQ(report["pooled_size"], 24);
  EXPECT_EQ(report["max_model_len"], 110);
  EXPECT_EQ(report["kv_bytes_per_token"], 0);
  EXPECT_EQ(report["fits"], true);
  EXPECT_EQ(pooling_of("pooling/xlm-roberta-cross-encoder"),
            "gives 1 score: cls pooling, then its classifier, then sigmoid");
}

TEST(PoolingFlags, OverruleTheFiles) {
  EXPECT_EQ(pooling_of("pooling/bert-mean"), "embeds in 24 dimensions: mean pooling, then normalize");
  EXPECT_EQ(pooling_of("pooling/bert-mean",
                       {"--pooler-config", R"({"pooling_type": "CLS", "use_activation": false})"}),
            "embeds in 24 dimensions: cls pooling");
  EXPECT_EQ(pooling_of("pooling/bert-mean", {"--override-pooler-config.dimensions", "8", "--task", "embed"}),
            "embeds in 8 dimensions: mean pooling, then normalize");
  EXPECT_EQ(pooling_of("models/qwen3"), "none");
  EXPECT_EQ(pooling_of("pooling/qwen3-reranker", {"--runner", "generate"}), "none");
  EXPECT_THAT(pooling_of("models/qwen3", {"--runner", "pooling"}),
              ::testing::EndsWith("lasttoken pooling, then normalize"));
  EXPECT_EQ(pooling_of("models/qwen3", {"--convert", "classify"}),
            "gives 1 score: the last token's logits, then sigmoid");
}

TEST(PoolingFlags, RefuseWhatIsMissing) {
  const auto refusal = [](std::vector<std::string> flags) {
    return inspect_pooling("pooling/bert-mean", std::move(flags));
  };
  expect_failure(refusal({"--task", "reward"}), 1, "--task reward");
  expect_failure(refusal({"--pooler-config", R"({"pooling_type": "ALL"})"}), 1, "a result for each token");
  expect_failure(refusal({"--pooler-config.enable_chunked_processing", "true"}), 1,
                 "enable_chunked_processing");
  expect_failure(refusal({"--runner", "generate", "--convert", "embed"}), 2, "--runner generate");
}

TEST(PoolingFlags, APlanKnowsWhereAnEncoderRuns) {
  const auto plan = [](const char* platform) {
    const Outcome outcome =
        run_program({"plan", fixture("pooling/bert-mean"), "--json", "--platform", platform});
    return parse_json(outcome.out, "the plan");
  };
  EXPECT_EQ(plan("cpu")["would_start"], true);
  EXPECT_EQ(plan("cpu")["kv_bytes_per_token"], 0);
  EXPECT_THAT(to_text(plan("a2")["warnings"]), ::testing::HasSubstr("has no Ascend kernel"));
}

TEST(PoolingFlags, AResumedBatchWouldNoticeOtherModules) {
  using ::testing::Contains;
  using ::testing::Key;
  ThreadPool pool(1);
  const auto files = cli::fingerprints(open_checkpoint(fixture("pooling/bert-modules")), {}, pool);
  for (const char* name : {"modules.json", "1_Pooling/config.json", "2_Dense/model.safetensors"}) {
    EXPECT_THAT(files, Contains(Key(name)));
  }
}

TEST(PoolingFlags, CommandsThatNeedTokensRefuseAnEncoder) {
  const TempDir dir;
  const std::string model = fixture("pooling/bert-mean");
  const std::string text = dir.write("text.txt", "words");
  expect_failure(run_program({"perplexity", model, "--text", text}), 1, "no perplexity");
  expect_failure(run_program({"quantize", model, dir.path() / "out", "--scheme", "w8a8-dynamic"}), 1,
                 "embeds or scores");
}

}  // namespace
}  // namespace moraine::testing
