#include <gmock/gmock.h>

#include "base/json.h"
#include "program.h"

namespace moraine::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

TEST(Inspect, GivesTheSchemeOfEachLayer) {
  const Outcome outcome = run_program({"inspect", fixture("quantized/modelslim-moe")});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(
      outcome.out,
      AllOf(ContainsRegex("family +Qwen3-MoE"), ContainsRegex("W8A8 [^\n]* model.layers.0.self_attn.o_proj"),
            ContainsRegex("W4A8_DYNAMIC [^\n]* model.layers.1.mlp.experts..0-2..down_proj")));
}

TEST(Inspect, ListsEveryProblemAtOnce) {
  const TempDir model;
  model.copy_fixture("models/qwen3");
  fs::resize_file(model.path() / "model.safetensors", 5000);
  model.write("tokenizer.json", "{");
  const Outcome outcome = run_program({"inspect", model.path(), "--json"});
  EXPECT_EQ(outcome.status, 1);
  const Json report = parse_json(outcome.out, "the report");
  EXPECT_EQ(report["family"], "Qwen3");
  EXPECT_THAT(report["problems"].get<std::vector<std::string>>(),
              ::testing::ElementsAre(HasSubstr("model.safetensors"), HasSubstr("tokenizer.json")));
}

TEST(Inspect, SizesAQuantizedModelFromItsConfigAlone) {
  const fs::path config = shared("samples/configs/Qwen3-32B.json");
  if (!exists(config)) GTEST_SKIP() << "../shared is absent";
  const TempDir model;
  fs::copy(config, model.path() / "config.json");
  const Outcome outcome = run_program({"inspect", model.path(), "--quantization", "w8a8-dynamic", "--json"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Json report = parse_json(outcome.out, "the report");
  // A byte for each weight, and a second for the embedding, which stays in bf16.
  EXPECT_NEAR(report["weight_bytes"], 32.76e9 + 151'936 * 5120, 0.03e9);
  EXPECT_EQ(report["kv_bytes_per_token"], 64 * 2 * 8 * 128 * 2);
}

}  // namespace
}  // namespace moraine::testing
