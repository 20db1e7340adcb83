#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "scripted_api.h"

namespace moraine::testing {
namespace {

using ::testing::StartsWith;

class Scripted : public ::testing::Test, protected ScriptedApi {};

TEST_F(Scripted, NoPartOfAStopStringIsSent) {
  const Json request = with(completion, R"({"stop": ["fox ran"], "logprobs": 0})");
  const Json choice =
      choice_of(kCompletions, request, tokens({"red", " fo", "x ra", "n", " on"}), FinishReason::length);
  EXPECT_EQ(choice["text"], "red ");
  EXPECT_EQ(choice["finish_reason"], "stop");
  EXPECT_EQ(choice["stop_reason"], "fox ran");
  EXPECT_EQ(choice["token_ids"], tokens({"red", " fo", "x ra", "n"}));
  EXPECT_EQ(choice["logprobs"]["tokens"].size(), choice["token_ids"].size());
}

TEST_F(Scripted, TextHeldForAStopStringComesOutAtTheEnd) {
  const Json request = with(chat, R"({"stop": "fox ran"})");
  std::vector<Token> script = tokens({"red", " fo"});
  EXPECT_EQ(choice_of(kChat, request, script, FinishReason::length)["message"]["content"], "red fo");
  script.push_back(kEndOfTurn);
  const Json choice = choice_of(kChat, request, script, FinishReason::stop);
  EXPECT_EQ(
      choice["message"],
      json(R"({"role": "assistant", "content": "red fo", "reasoning": null, "reasoning_content": null})"));
  EXPECT_EQ(choice["finish_reason"], "stop");
  EXPECT_EQ(choice["stop_reason"], nullptr);
}

TEST_F(Scripted, WhatStoppedTheTextIsShownOnlyOnRequest) {
  const Json shown = with(completion, R"({"include_stop_str_in_output": true, "stop": "fox r"})");
  EXPECT_EQ(choice_of(kCompletions, shown, tokens({"a fox ran"}), FinishReason::length)["text"], "a fox r");

  const std::vector<Token> script = tokens({"red", " fox"});
  const Json hidden = choice_of(kCompletions, completion, script, FinishReason::stop);
  EXPECT_EQ(hidden["text"], "red");
  EXPECT_EQ(hidden["stop_reason"], script.back());
  EXPECT_EQ(hidden["token_ids"], script);
  EXPECT_EQ(choice_of(kCompletions, shown, script, FinishReason::stop)["text"], "red fox");
}

TEST_F(Scripted, BrokenCharactersBecomeReplacementCharacters) {
  const Json request = with(chat, R"({"logprobs": true, "top_logprobs": 2})");
  const Json cut = choice_of(kChat, request, {byte_token('a'), byte_token('\xE2'), byte_token('\x82')},
                             FinishReason::length);
  EXPECT_EQ(cut["message"]["content"], "a\uFFFD");
  EXPECT_EQ(cut["finish_reason"], "length");
  EXPECT_EQ(cut["logprobs"]["content"][1]["token"], "\uFFFD");
  EXPECT_EQ(cut["logprobs"]["content"][1]["bytes"], json("[226]"));

  const std::vector<Token> lone = {byte_token('a'), byte_token('\x82'), byte_token('b')};
  EXPECT_EQ(choice_of(kChat, request, lone, FinishReason::length)["message"]["content"], "a\uFFFDb");
  EXPECT_EQ(choice_of(kChat, request, tokens({"€"}), FinishReason::length)["message"]["content"], "€");
}

TEST_F(Scripted, SpecialTokensAndIdsBeyondTheTokenizerHaveNoText) {
  const std::vector<Token> script = {byte_token('a'), 311, 330, byte_token('b')};
  EXPECT_EQ(choice_of(kCompletions, completion, script, FinishReason::length)["text"], "ab");
  const Json shown = with(completion, R"({"skip_special_tokens": false})");
  EXPECT_EQ(choice_of(kCompletions, shown, script, FinishReason::length)["text"], "a<|im_start|>b");
}

TEST_F(Scripted, TokensThatReadTheSameKeepTheLargerLogprob) {
  const Json request = with(completion, R"({"logprobs": 2})");
  const Json logprobs =
      choice_of(kCompletions, request, tokens({" fox", "a"}), FinishReason::length)["logprobs"];
  EXPECT_EQ(logprobs["top_logprobs"][0], json(R"({"\uFFFD": -1, " fox": -3})"));
  EXPECT_EQ(logprobs["text_offset"], json("[0, 4]"));
}

TEST_F(Scripted, AFailureEndsAStreamWithAnErrorEvent) {
  const auto chunks =
      TinyApi::chunks_of(job(kChat, chat).writer->failure_events({.status = 500, .message = "lost"}));
  EXPECT_EQ(chunks.at(0),
            json(R"({"error": {"message": "lost", "type": "server_error", "param": null, "code": null}})"));
}

Json transformers_case() { return read_json(fixture("models/qwen3/expected.json"))["cases"][0]; }

TEST(Logprobs, EchoScoresThePromptAsTransformersDoes) {
  TinyApi api;
  const Json expected = transformers_case();
  const size_t length = expected["tokens"].size();
  Json request = json(R"({"echo": true, "logprobs": 1, "max_tokens": 1, "temperature": 0})");
  request["prompt"] = Json::array({expected["tokens"]});
  const Json logprobs = api.complete(request)["choices"][0]["logprobs"];

  for (const auto& [key, list] : logprobs.items()) ASSERT_EQ(list.size(), length + 1) << key;
  EXPECT_EQ(logprobs["token_logprobs"][0], nullptr);
  EXPECT_EQ(logprobs["top_logprobs"][0], nullptr);
  for (size_t i = 1; i < length; ++i) {
    EXPECT_NEAR(logprobs["token_logprobs"][i].get<double>(), expected["logprobs"][i - 1].get<double>(), 1e-3);
  }
  const Json& greedy = logprobs["token_logprobs"].back();
  EXPECT_NEAR(greedy.get<double>(), std::ranges::max(expected["last_logprobs"].get<std::vector<double>>()),
              1e-3);
  EXPECT_EQ(greedy, logprobs["top_logprobs"].back().front());

  const Json scored = api.complete(with(request, R"({"max_tokens": 0})"));
  EXPECT_EQ(scored["choices"][0]["logprobs"]["token_logprobs"].size(), length);
  EXPECT_EQ(scored["choices"][0]["finish_reason"], "length");
  EXPECT_EQ(scored["usage"]["completion_tokens"], 0);
}

TEST(Logprobs, TheEndOfSequenceTokenHasItsEntry) {
  const Json choice =
      TinyApi().complete(json(R"({"prompt": "The fox", "echo": true, "logprobs": 1, "max_tokens": 1,
      "logit_bias": {"312": 100}, "return_tokens_as_token_ids": true})"))["choices"][0];
  EXPECT_EQ(choice["text"], "The fox");
  EXPECT_EQ(choice["finish_reason"], "stop");
  EXPECT_EQ(choice["logprobs"]["tokens"], json(R"(["token_id:268", "token_id:293", "token_id:312"])"));
}

TEST(Logprobs, PromptLogprobsAreKeyedByTokenId) {
  const Json expected = transformers_case();
  const Json positions = TinyApi().complete({{"prompt", expected["tokens"]},
                                             {"prompt_logprobs", 2},
                                             {"max_tokens", 1}})["choices"][0]["prompt_logprobs"];
  ASSERT_EQ(positions.size(), expected["tokens"].size());
  EXPECT_EQ(positions[0], nullptr);
  EXPECT_EQ(positions[1].front()["rank"], 1);
  EXPECT_NEAR(positions[1].at(to_text(expected["tokens"][1]))["logprob"].get<double>(),
              expected["logprobs"][0].get<double>(), 1e-3);
}

TEST(Streams, AddUpToTheWholeReply) {
  const std::vector<std::pair<const char*, Json>> kinds = {
      {kCompletions, json(R"({"prompt": ["The fox", "Hello"], "logprobs": 2, "echo": true})")},
      {kCompletions, json(R"({"prompt": [5, 6, 7]})")},
      {kChat,
       json(R"({"messages": [{"role": "user", "content": "Hi"}], "logprobs": true, "top_logprobs": 3})")},
  };
  std::mt19937 random(7);
  for (const char* name : {"qwen3", "llama"}) {
    TinyApi api(name);
    for (size_t round = 0; round < 12; ++round) {
      const auto& [path, kind] = kinds[round % kinds.size()];
      Json request =
          with(kind, R"({"temperature": 2, "top_k": -1, "return_token_ids": true, "stop": ["e", "a t"],
                                    "stream_options": {"include_usage": true}})");
      request.update({{"seed", random()}, {"n", 1 + random() % 3}, {"max_tokens", 1 + random() % 30}});
      Json whole = api.post(path, request);
      std::vector<Json> chunks = api.stream(path, request);

      EXPECT_EQ(joined_choices(chunks), nlohmann::json(whole["choices"])) << request;
      EXPECT_EQ(chunks.back()["choices"], Json::array());
      for (const char* count : {"prompt_tokens", "completion_tokens", "total_tokens"}) {
        EXPECT_EQ(chunks.back()["usage"].at(count), whole["usage"][count]);
      }
    }
  }
}

TEST(Streams, ChatGivesTheRoleOnceAndUsageAsAsked) {
  TinyApi api;
  const Json request = json(R"({"messages": [{"role": "user", "content": "Hi"}], "max_completion_tokens": 3,
                                "ignore_eos": true})");
  const std::vector<Json> plain = api.stream(kChat, request);
  ASSERT_EQ(plain.size(), 4);
  EXPECT_EQ(plain[0]["choices"][0]["delta"],
            json(R"({"role": "assistant", "content": "", "reasoning": null, "reasoning_content": null})"));
  EXPECT_EQ(plain[3]["choices"][0]["finish_reason"], "length");
  EXPECT_EQ(plain[3]["object"], "chat.completion.chunk");
  EXPECT_EQ(plain[3]["id"], plain[0]["id"]);
  EXPECT_FALSE(plain[3].contains("usage"));

  const std::vector<Json> counted = api.stream(
      kChat, with(request, R"({"stream_options": {"include_usage": true, "continuous_usage_stats": true}})"));
  EXPECT_EQ(counted.at(2)["usage"]["completion_tokens"], 2);
}

TEST(Replies, ChoicesComeInPromptOrderAndEqualTheirOwnRequests) {
  TinyApi api;
  const Json request = json(R"({"n": 2, "seed": 3, "max_tokens": 8, "ignore_eos": true, "temperature": 2,
                                "return_token_ids": true})");
  const Json both = api.complete(with(request, R"({"prompt": [[1, 2, 3], [4, 5]]})"));
  const Json second = api.complete(with(request, R"({"prompt": [4, 5]})"));
  EXPECT_THAT(both["id"].get<std::string>(), StartsWith("cmpl-"));
  EXPECT_EQ(both["choices"][3]["index"], 3);
  EXPECT_EQ(both["choices"][3]["prompt_token_ids"], json("[4, 5]"));
  EXPECT_EQ(both["choices"][3]["token_ids"], second["choices"][1]["token_ids"]);
  EXPECT_NE(both["choices"][3]["token_ids"], both["choices"][2]["token_ids"]);
  EXPECT_EQ(both["usage"]["prompt_tokens"], 5);
  EXPECT_EQ(both["usage"]["completion_tokens"], 32);
}

TEST(Replies, VllmsFieldsAreNullUnlessAskedFor) {
  TinyApi api;
  const Json completion = api.complete(json(R"({"prompt": [1], "max_tokens": 1})"));
  const Json chat = api.chat(json(R"({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1})"));
  for (const char* key : {"prompt_logprobs", "prompt_token_ids"}) {
    EXPECT_EQ(completion["choices"][0].at(key), nullptr);
    EXPECT_EQ(chat.at(key), nullptr);
  }
  EXPECT_EQ(chat["choices"][0].at("token_ids"), nullptr);
  EXPECT_EQ(chat["choices"][0]["message"].at("reasoning"), nullptr);
}

TEST(Replies, UsageCountsCachedTokens) {
  TinyApi api;
  const Json request = {{"prompt", std::vector<Token>(40, 9)}, {"max_tokens", 1}};
  EXPECT_EQ(api.complete(request)["usage"]["prompt_tokens_details"]["cached_tokens"], 0);
  EXPECT_EQ(api.complete(request)["usage"]["prompt_tokens_details"]["cached_tokens"], 32);
}

TEST(Replies, ACompletionKeepsTheSpaceThatJoinsItToItsPrompt) {
  TinyApi api("llama");
  const std::string fox = std::to_string(api.model.tokenizer().encode("fox", false).at(0));
  const Json request = {{"prompt", "The"}, {"echo", true}, {"max_tokens", 2}, {"logit_bias", {{fox, 100}}}};
  EXPECT_EQ(api.complete(request)["choices"][0]["text"], "The fox fox");
}

}  // namespace
}  // namespace moraine::testing
