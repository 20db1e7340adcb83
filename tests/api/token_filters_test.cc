#include <gmock/gmock.h>

#include "scripted_api.h"
#include "support/generate.h"
#include "support/oracle.h"

namespace moraine::testing {
namespace {

class TokenFilters : public ::testing::Test {
 protected:
  // Over the letters a, b and c.
  Json request_with(std::string_view fields) const {
    Json request = json(
        R"({"prompt": "abcabcbcab", "max_tokens": 40, "seed": 1, "n": 3, "temperature": 2, "top_k": 0, "logprobs": 1})");
    request["allowed_token_ids"] = scripted.tokens({"a", "b", "c"});
    return with(request, fields);
  }

  std::vector<std::string> texts(std::string_view fields) {
    std::vector<std::string> all;
    const Json reply = scripted.api.complete(request_with(fields));
    for (const Json& choice : reply["choices"]) all.push_back(choice["text"]);
    return all;
  }

  ScriptedApi scripted;
};

TEST_F(TokenFilters, OnlyAllowedTokensComeAndNoBadWordIsFinished) {
  using ::testing::ContainsRegex;
  using ::testing::Each;
  using ::testing::MatchesRegex;
  EXPECT_THAT(texts(R"({"logit_bias": {"312": 100}})"), Each(MatchesRegex("[abc]{40}")));
  EXPECT_THAT(texts(R"({"bad_words": [" c"]})"), Each(MatchesRegex("[ab]{40}")));
  EXPECT_THAT(texts("{}"), ::testing::Contains(ContainsRegex("aa|bcb")));
  EXPECT_THAT(texts(R"({"bad_words": ["aa", "bcb"]})"),
              Each(::testing::AllOf(MatchesRegex(".{40}"), Not(ContainsRegex("aa|bcb")))));
}

TEST_F(TokenFilters, ABadWordIsItsTokensInTheOutputWithOrWithoutASpace) {
  const auto may_write = [&](const char* word, const std::vector<std::string>& pieces) {
    std::shared_ptr<const Constraint> constraint =
        scripted.job(kCompletions, {{"prompt", "a"}, {"bad_words", Json::array({word})}})
            .task.choices[0]
            .constraint;
    for (const Token token : scripted.tokens(pieces)) {
      const bool is_allowed = constraint->allows_all() || constraint->allowed().has(token);
      constraint = constraint->after(token);
      EXPECT_EQ(is_allowed, constraint != nullptr);
      if (!constraint) return false;
    }
    return true;
  };
  EXPECT_FALSE(may_write("aab", {"a", "a", "a", "b"}));
  EXPECT_TRUE(may_write("aab", {"a", "b"}));  // the prompt does not count
  EXPECT_FALSE(may_write("The", {"The"}));
  EXPECT_TRUE(may_write("The", {"T", "h", "e"}));
  ASSERT_EQ(scripted.tokens({" t"}).size(), 1);
  EXPECT_FALSE(may_write("t", {" t"}));
}

TEST_F(TokenFilters, TheyHoldTogetherWithAFormat) {
  EXPECT_THAT(texts(R"({"guided_regex": "[b-z]{40}", "bad_words": ["bb", "cc"]})"),
              ::testing::Each(::testing::MatchesRegex("(bc){20}|(cb){20}")));
  EXPECT_THAT([&] { texts(R"({"guided_regex": "az"})"); },
              fails_with("400", "allowed_token_ids", "leave no token"));
  EXPECT_THAT([&] { texts(R"({"bad_words": ["a", "b", "c"]})"); }, fails_with("400", "bad_words"));
}

TEST_F(TokenFilters, ADeadEndIsTheClientsErrorAndAtTheStartComesBeforeTheStream) {
  EXPECT_THAT(scripted.api.events(kCompletions, request_with(R"({"guided_regex": "az"})")),
              says("leave no token", "invalid_request_error"));
  const Reply reply = scripted.api.send("POST", kCompletions,
                                        to_text(request_with(R"({"guided_regex": "z", "stream": true})")));
  EXPECT_EQ(reply.status, 400);
  EXPECT_THAT(reply.body, says("leave no token"));
}

TEST_F(TokenFilters, DraftsAndRanksChangeNoBit) {
  const Task task =
      scripted.job(kCompletions, request_with(R"({"bad_words": ["aa", "bcb"], "guided_regex": "([ab]+c)*"})"))
          .task;
  const Checkpoint checkpoint = open_checkpoint(fixture("models/qwen3"));
  Engine engine =
      engine_on_threads(checkpoint, {.model = {.dtype = "float32", .max_model_len = 64},
                                     .parallel = {.layout = {1, 2, false}},
                                     .speculation = fixed({Speculation::Method::ngram, 4, 1, 4})});
  for (const Request& request : task.choices) {
    const Output output = generate(engine, request);
    const Output expected = generate(scripted.api.model.engine(), request);
    EXPECT_EQ(output.tokens.size(), 40) << output.error;
    EXPECT_EQ(output.tokens, expected.tokens);
    EXPECT_EQ(output.logprobs, expected.logprobs);
  }
  EXPECT_GT(engine.stats().speculation.num_accepted[0], 0);
}

}  // namespace
}  // namespace moraine::testing
