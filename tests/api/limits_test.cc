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

TEST_F(LongTokenApi, AChoiceThatTheEngineRefusesIsNoAbort) {
  struct AbortCounter : Observer {
    void on_output(const Timeline& /*timeline*/, int /*num_new_tokens*/) override {}
    void on_finish(const Timeline& /*timeline*/, FinishReason /*reason*/) override {}
    void on_abort() override { ++count; }
    int count = 0;
  } aborts;
  Call call(api.model, "POST", kCompletions, R"({"prompt": ["c", "b"]})",
            {.wake = [] {}, .observer = &aborts});
  EXPECT_THAT(call.take_reply().body, says("outside the vocabulary"));
  EXPECT_EQ(aborts.count, 0);
}

}  // namespace
}  // namespace moraine::testing
