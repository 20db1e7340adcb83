#include <gtest/gtest.h>

#include "base/file.h"
#include "base/json.h"
#include "cli/program.h"
#include "cli/run_batch/fingerprint.h"
#include "support/errors.h"
#include "support/http_client.h"

// Each command on a GGUF file, beside the folder that it was converted from.
namespace moraine::testing {
namespace {

class GgufCommands : public ::testing::Test {
 protected:
  static Outcome run(const std::string& command, const std::string& model,
                     std::vector<std::string> flags = {}, std::string_view input = {}) {
    flags.insert(flags.begin(), {command, model, "--threads", "1"});
    return run_program(flags, input);
  }

  static std::string chat_request(const Json& content) {
    const Json message = {{"role", "user"}, {"content", content}};
    const Json body = {{"messages", {message}}, {"max_tokens", 6}, {"seed", 3}};
    return to_text(
               {{"custom_id", "a"}, {"method", "POST"}, {"url", "/v1/chat/completions"}, {"body", body}}) +
           "\n";
  }

  static Json reply_of(const Outcome& outcome) {
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return parse_json(outcome.out, "the output")["response"]["body"];
  }

  TempDir dir;
  const std::string file = fixture("gguf/qwen3/model.gguf");
};

TEST_F(GgufCommands, AnswerAsTheFolderDoesOnAnyRanks) {
  const std::string request = chat_request("Hello there");
  const Json wanted = reply_of(run("run-batch", tiny_model(), {"-i", "-"}, request));
  for (const char* ranks : {"--tensor-parallel-size", "--data-parallel-size"}) {
    const Json reply = reply_of(run("run-batch", file, {"-i", "-", ranks, "2"}, request));
    EXPECT_EQ(reply["choices"], wanted["choices"]) << ranks;
    EXPECT_EQ(reply["usage"], wanted["usage"]);
    EXPECT_EQ(reply["model"], file);
  }
}

TEST_F(GgufCommands, EveryRankHasTheEncoderThatIsNamed) {
  const std::string model = dir.write("a.gguf", read_text(fixture("gguf/qwen3.5-moe/model.gguf")));
  const Json image = {{"type", "image_url"},
                      {"image_url", {{"url", "file://" + fixture("images/tall.png").string()}}}};
  const std::string request = chat_request(Json::array({image}));
  std::vector<std::string> flags = {
      "-i",      "-",      "--allowed-local-media-path", fixture("images"), "--generation-config", "vllm",
      "--dtype", "float32"};
  const Json wanted = reply_of(run("run-batch", fixture("vision/qwen3.5-moe"), flags, request));
  EXPECT_THAT(run("run-batch", model, flags, request).out, says("no encoder", "--mmproj"));
  flags.insert(flags.end(), {"-tp", "2", "--mmproj", fixture("gguf/qwen3.5-moe/mmproj.gguf")});
  const Json reply = reply_of(run("run-batch", model, flags, request));
  EXPECT_EQ(reply["choices"], wanted["choices"]);
  EXPECT_EQ(reply["usage"], wanted["usage"]);
}

TEST_F(GgufCommands, InspectAndPlanCountTheBlocks) {
  const std::string part = fixture("gguf/blocks-mixture/model-00002-of-00003.gguf");
  const Outcome inspected =
      run("inspect", part, {"--skip-tokenizer-init", "--quantization", "gguf", "--load-format", "gguf"});
  EXPECT_EQ(inspected.status, 0) << inspected.err;
  EXPECT_THAT(inspected.out, says("Llama", "IQ1_M", "TQ2_0", "Q6_K"));
  const Json sizes = parse_json(run("inspect", part, {"--skip-tokenizer-init", "--json"}).out, "inspect");
  const Outcome planned = run_program({"plan", part, "--json"});
  EXPECT_THAT(planned.out, says(to_text(sizes["weight_bytes"]))) << planned.err;
}

TEST_F(GgufCommands, PerplexityTakesAFolderAsItsBaseline) {
  const std::string text = dir.write("a.txt", "A glacier carries stones down the valley.");
  const Outcome outcome = run("perplexity", file, {"--text", text, "--baseline", tiny_model()});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, says("KL"));
}

TEST_F(GgufCommands, ResumingKnowsEveryPartAndTheEncoder) {
  ThreadPool pool(1);
  for (const auto& [name, changed] :
       {std::pair{"blocks-mixture", "model-00003-of-00003.gguf"}, {"qwen3.5-moe", "mmproj.gguf"}}) {
    const TempDir copy;
    copy.copy_fixture(std::string("gguf/") + name);
    const auto before = cli::fingerprints(open_checkpoint(copy.path()), {}, pool);
    copy.write(changed, read_text(copy.path() / changed) + "!");
    EXPECT_NE(cli::fingerprints(open_checkpoint(copy.path()), {}, pool), before) << name;
  }
}

TEST_F(GgufCommands, SayWhatTheyCannotDo) {
  expect_failure(run("quantize", file, {dir.path() / "out", "--scheme", "w8a8-dynamic"}), 1,
                 "is a GGUF model");
  expect_failure(run("chat", file, {"--load-format", "dummy"}), 1, "cannot make up");
  expect_failure(run("chat", tiny_model(), {"--mmproj", file}), 1, "--mmproj goes with a GGUF file");
}

}  // namespace
}  // namespace moraine::testing
