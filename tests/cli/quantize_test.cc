#include <gmock/gmock.h>

#include <csignal>
#include <thread>

#include "checkpoint/config.h"
#include "program.h"

namespace moraine::testing {
namespace {

using ::testing::HasSubstr;

std::string long_text(const TempDir& folder) {
  std::string text;
  for (int i = 0; i < 2000; ++i) text += "Sentence " + std::to_string(i * i) + ".\n";
  return folder.write("text.txt", text);
}

TEST(QuantizeCommand, WritesAModelThatAnswersAndScoresLikeItsSource) {
  const TempDir folder;
  const std::string out = folder.path() / "out";
  const Outcome quantized = run_program(
      {"quantize", "--model", tiny_model(), out, "--scheme", "w8a8", "--calibration", long_text(folder)});
  ASSERT_EQ(quantized.status, 0) << quantized.err;

  const std::string text =
      folder.write("other.txt", "A text that calibration did not see, of some thirty tokens.");
  const Outcome scored =
      run_program({"perplexity", out, "--text", text, "--baseline", tiny_model(), "--json"});
  const Config report = Config::parse(scored.out, scored.err);
  EXPECT_THAT(report.keys(), ::testing::ElementsAre("perplexity", "tokens", "baseline_perplexity",
                                                    "kl_divergence", "top1_agreement"));
  EXPECT_GT(report.get<double>("kl_divergence"), 0);
  // It grows with the square of the error, and a fixed scale has steps up to twice as wide as a token's own.
  const Outcome dynamic = run_program({"perplexity", tiny_model(), "--quantization", "w8a8-dynamic", "--text",
                                       text, "--baseline", tiny_model(), "--json"});
  EXPECT_LT(report.get<double>("kl_divergence"),
            4 * Config::parse(dynamic.out, dynamic.err).get<double>("kl_divergence"));
  EXPECT_THAT(run_program({"perplexity", out, "--text", text}).out, HasSubstr("perplexity "));
}

TEST(QuantizeCommand, TakesASourceInFourBitsAndInspectTellsTheTwoApart) {
  const TempDir folder;
  const std::string source = fixture("quantized/gpt-oss-mxfp4");
  const std::string out = folder.path() / "out";
  const Outcome quantized = run_program({"quantize", source, out, "--scheme", "w4a8-dynamic"});
  ASSERT_EQ(quantized.status, 0) << quantized.err;
  EXPECT_THAT(quantized.err, HasSubstr("--scheme w4a8-experts"));
  for (const auto& [model, scheme] : {std::pair(source, "MXFP4"), {out, "W4A8_DYNAMIC"}}) {
    const Outcome inspected = run_program({"inspect", model});
    EXPECT_EQ(inspected.status, 0) << inspected.err;
    EXPECT_THAT(inspected.out, ::testing::ContainsRegex(scheme + std::string("[^\n]*experts")));
  }
  EXPECT_EQ(run_program({"inspect", source, "--quantization", "mxfp4"}).status, 0);
}

TEST(QuantizeCommand, WritesFourBitExpertsForAMoeModelAlone) {
  const TempDir folder;
  const std::string out = folder.path() / "out";
  expect_failure(run_program(on_tiny_model("quantize", {out, "--scheme", "w4a8-experts"})), 1,
                 "no routed experts");
  const Outcome quantized =
      run_program({"quantize", fixture("quantized/packed-moe"), out, "--scheme", "w4a8-experts"});
  ASSERT_EQ(quantized.status, 0) << quantized.err;
  EXPECT_THAT(run_program({"inspect", out}).out, ::testing::ContainsRegex("W4A8_DYNAMIC[^\n]*experts"));
  EXPECT_THAT(run_program({"quantize", "--help"}).out, HasSubstr("w4a8-experts"));
}

// By hand from each config: the experts' weights at 4.25 or 4.5 bits, to which all else adds under a tenth.
TEST(Inspect, SizesModelsInFourBitsFromTheirPublishedConfigs) {
  if (!exists(shared("samples/current"))) GTEST_SKIP() << "../shared is absent";
  for (const auto& [name, scheme, expert_bytes] :
       {std::tuple("gpt-oss-120b", "MXFP4", 36 * 128 * 3 * 2880.0 * 2880 * 4.25 / 8),
        {"DeepSeek-V4-Flash", "MXFP4", 43 * 256 * 3 * 4096.0 * 2048 * 4.25 / 8},
        {"Kimi-K2.5", "W4A16", 60 * 384 * 3 * 7168.0 * 2048 * 4.5 / 8}}) {
    const TempDir model;
    copy(shared("samples/current") / (std::string(name) + ".json"), model.path() / "config.json");
    const Outcome outcome = run_program({"inspect", model.path(), "--json"});
    const Config report = Config::parse(outcome.out, outcome.err);
    EXPECT_THAT(outcome.out, HasSubstr(scheme));
    EXPECT_GT(report.get<double>("weight_bytes"), expert_bytes) << name;
    EXPECT_LT(report.get<double>("weight_bytes"), 1.1 * expert_bytes) << name;
  }
}

TEST(QuantizeCommand, SaysWhatIsMissing) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{"quantize", tiny_model(), "--scheme", "w8a8-dynamic"}, "a folder to write"},
      {{"quantize", tiny_model(), "out"}, "--scheme is needed"},
      {{"quantize", tiny_model(), "out", "--scheme", "w2"}, "w4a8-dynamic"},
      {{"quantize", tiny_model(), "out", "--scheme", "w8a8"}, "--calibration FILE"},
      {{"perplexity", tiny_model()}, "--text FILE"},
  };
  for (const auto& [arguments, part] : cases) {
    const Outcome outcome = run_program(arguments);
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr(part));
  }
}

TEST(QuantizeCommand, CalibratesWithTheKernelsThatItIsGiven) {
  const TempDir results;
  expect_failure(run_program(on_tiny_model("quantize", {results.path() / "out", "--scheme", "w8a8-dynamic",
                                                        "--instruction-set", "mmx"})),
                 1, "--instruction-set mmx");
  EXPECT_TRUE(is_empty(results.path()));
}

TEST(QuantizeCommand, ASignalLeavesNothingHalfWritten) {
  for (const int signal : {SIGINT, SIGTERM}) {
    const TempDir inputs;
    const TempDir results;
    Program program({"quantize", tiny_model(), results.path() / "out", "--scheme", "w8a8", "--calibration",
                     long_text(inputs)});
    for (int tries = 0; tries < 60'000 && is_empty(results.path()); ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    program.signal(signal);
    const Outcome outcome = program.wait();
    if (outcome.status == 0) continue;  // it finished first
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr("interrupted"));
    EXPECT_TRUE(is_empty(results.path()));
  }
}

}  // namespace
}  // namespace moraine::testing
