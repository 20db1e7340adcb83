#include <gtest/gtest.h>

#include "api/request_limits.h"
#include "tiny_api.h"

namespace moraine::testing {
namespace {

// Its tokenizer has one token more than the model, and a long one that the model has.
class LongTokenApi : public ::testing::Test {
 protected:
  static constexpr size_t kLongBytes = 4096;

  Checkpoint altered() const {
    dir.copy_fixture("models/qwen3");
    Checkpoint checkpoint = open_checkpoint(dir.path());
    Json vocab = {{std::string(kLongBytes, 'a'), 0}, {"b", 1}, {"c", checkpoint.config.size("vocab_size")}};
    dir.write("tokenizer.json", to_text({{"model", {{"vocab", vocab}, {"merges", Json::array()}}}}));
    dir.write("tokenizer_config.json", R"({"tokenizer_class": "TokenizersBackend"})");
    return checkpoint;
  }

  const TempDir dir;
  TinyApi api{altered(), {}};
};

TEST_F(LongTokenApi, AReplyRepeatsOnlySoMuchText) {
  const auto posting = [&](const char* path, const Json& body) {
    return [this, path, body] { api.post(path, body); };
  };
  EXPECT_THAT(posting("/detokenize", {{"tokens", std::vector(kMaxEchoedBytes / kLongBytes + 1, 0)}}),
              fails_with("400", "more than 32"));
  EXPECT_THAT(posting(kCompletions, {{"prompt", std::vector(100, 0)}, {"echo", true}, {"n", 100}}),
              fails_with("400", "would repeat more than 32"));
}

TEST_F(LongTokenApi, AHugeTextIsCountedOnlyAsFarAsItWouldBeForAnAnswer) {
  const auto text_of = [](size_t num_tokens, size_t num_bytes) {
    return Json{{"prompt",
                 std::string(num_tokens, 'b') + std::string(num_bytes - num_tokens, '?')}};  // ? has no token
  };
  EXPECT_EQ(api.post("/tokenize", text_of(6000, kModerateTextBytes))["count"], 6000);
  EXPECT_EQ(api.post("/tokenize", text_of(5000, kModerateTextBytes + 1))["count"], 5000);
  EXPECT_THAT([&] { api.post("/tokenize", text_of(6000, kModerateTextBytes + 1)); },
              fails_with("400", "far more"));
}

TEST_F(LongTokenApi, AChoiceThatTheEngineRefusesIsNoAbort) {
  struct AbortCounter : Observer {
    void on_progress(const PromptProgress& /*progress*/) override {}
    void on_output(const Timeline& /*timeline*/, int /*num_new_tokens*/) override {}
    void on_finish(const Timeline& /*timeline*/, FinishReason /*reason*/) override {}
    void on_abort(const Timeline& /*timeline*/) override { ++count; }
    int count = 0;
  } aborts;
  Call call(api.model, "POST", kCompletions, R"({"prompt": ["c", "b"]})",
            {.wake = [] {}, .observer = &aborts});
  EXPECT_THAT(call.take_reply().body, says("outside the vocabulary"));
  EXPECT_EQ(aborts.count, 0);
}

TEST(Counting, GoesPastTheContextButNotThroughAHugeText) {
  TinyApi api;
  const auto counting = [&](const std::string& text) {
    const Json messages = Json::array({{{"role", "user"}, {"content", text}}});
    return std::vector<std::tuple<const char*, Json, const char*>>{
        {"/tokenize", {{"prompt", text}}, "count"},
        {"/tokenize", {{"messages", messages}}, "count"},
        {"/v1/messages/count_tokens", {{"messages", messages}}, "input_tokens"},
        {"/v1/responses/input_tokens", {{"input", text}}, "input_tokens"}};
  };
  for (const auto& [path, body, key] : counting(std::string(20'000, '-'))) {
    EXPECT_GE(api.post(path, body).at(key).get<int>(), 20'000) << path;
  }
  for (const auto& [path, body, key] : counting(std::string(2 * kMaxExcessTokens, '-'))) {
    const Reply reply = api.send("POST", path, to_text(body));
    EXPECT_EQ(reply.status, 400) << path;
    EXPECT_THAT(reply.body.substr(0, 1000), says("maximum context length is 256 tokens", "far more"));
  }
}

}  // namespace
}  // namespace moraine::testing
