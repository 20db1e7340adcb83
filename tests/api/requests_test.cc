#include <gmock/gmock.h>

#include "api/batch.h"
#include "api/request_limits.h"
#include "api/routes.h"
#include "tiny_api.h"

namespace moraine::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::Pair;

Json greeting() { return json(R"({"messages": [{"role": "user", "content": "Hi"}]})"); }

Request request_for(TinyApi& api, const char* path, const Json& body) {
  return std::get<Job>(route(api.model, "POST", path, to_text(body))).task.choices.at(0);
}

Json expect_error(const Reply& reply, int status, const std::string& part) {
  EXPECT_EQ(reply.status, status) << reply.body;
  Json error = json(reply.body)["error"];
  EXPECT_EQ(error["type"], "invalid_request_error");
  EXPECT_THAT(to_text(error["message"]), HasSubstr(part));
  return error;
}

TEST(Requests, SamplingFieldsReachTheEngine) {
  TinyApi api;
  const Request request =
      request_for(api, kCompletions, json(R"({"prompt": [1], "temperature": 0.5, "top_p": 0.25,
      "top_k": 7.0, "min_p": 0.125, "presence_penalty": -1, "frequency_penalty": 2, "repetition_penalty": 1.5,
      "seed": -2, "logit_bias": {"3": -500, "4": 1}, "min_tokens": 2, "max_tokens": 9, "stop_token_ids": [8],
      "ignore_eos": true})"));
  const SamplingParams& sampling = request.sampling;
  EXPECT_THAT((std::vector{sampling.temperature, sampling.top_p, sampling.min_p, sampling.presence_penalty,
                           sampling.frequency_penalty, sampling.repetition_penalty}),
              ElementsAre(0.5, 0.25, 0.125, -1, 2, 1.5));
  EXPECT_EQ(sampling.top_k, 7);
  EXPECT_EQ(sampling.seed, static_cast<uint64_t>(-2));
  EXPECT_THAT(sampling.logit_bias, ElementsAre(Pair(3, -100), Pair(4, 1)));
  EXPECT_EQ(request.min_tokens, 2);
  EXPECT_EQ(request.max_tokens, 9);
  EXPECT_THAT(request.stop_tokens, ElementsAre(8));
}

TEST(Requests, WhatIsAbsentOrNullComesFromTheCheckpoint) {
  TinyApi api;
  const Json body =
      json(R"({"prompt": [1], "temperature": null, "max_tokens": null, "stop": null, "seed": null})");
  const Request request = request_for(api, kCompletions, body);
  EXPECT_EQ(request.sampling.temperature, 0.6F);
  EXPECT_EQ(request.sampling.top_p, 0.95F);
  EXPECT_EQ(request.sampling.top_k, 20);
  EXPECT_EQ(request.max_tokens, 16);
  EXPECT_THAT(request.stop_tokens, IsSupersetOf({310, 312}));
  EXPECT_NE(request.sampling.seed, request_for(api, kCompletions, body).sampling.seed);

  const Request chat = request_for(api, kChat, greeting());
  EXPECT_EQ(chat.prompt.size() + chat.max_tokens, TinyApi::kMaxModelLen);

  TinyApi plain("qwen3", {.use_generation_config = false});
  EXPECT_EQ(request_for(plain, kCompletions, body).sampling.temperature, 1);
  EXPECT_THAT(request_for(plain, kCompletions, body).stop_tokens, IsSupersetOf({310, 312}));
}

TEST(Requests, ABadFieldIsA400ThatNamesIt) {
  TinyApi api;
  const Json good = with(greeting(), R"({"prompt": "The fox"})");
  const auto expect_rejected = [&](const char* path, const std::string& field, const std::string& value) {
    Json body = good;
    body[field] = json(value);
    SCOPED_TRACE(to_text(body));
    const Json error = expect_error(api.send("POST", path, to_text(body)), 400, field);
    EXPECT_THAT(to_text(error["param"]), HasSubstr(field));
  };
  const std::vector<std::pair<std::string, std::vector<std::string>>> bad_values = {
      {"temperature", {"-1", R"("hot")", "1e300"}},
      {"top_p", {"0", "1.1", "1e-60"}},
      {"top_k", {"-2", "1.5"}},
      {"min_p", {"2"}},
      {"repetition_penalty", {"0"}},
      {"presence_penalty", {"2.5"}},
      {"frequency_penalty", {"-3"}},
      {"n", {"0", "257", "true"}},
      {"max_tokens", {"0", "-1", "1e30", "[]"}},
      {"min_tokens", {"-1", "300"}},
      {"seed", {"1.5", R"("7")", "1e30"}},
      {"stop", {"3", R"([""])", "[1]", R"({"a": "b"})", to_text(std::string(kMaxStopBytes + 1, 'x'))}},
      {"stop_token_ids", {"[331]", "5"}},
      {"logit_bias", {R"({"331": 1})", R"({"x": 1})", R"({"": 1})", R"({"1": "up"})", "[1]"}},
      {"prompt_logprobs", {"21"}},
      {"stream", {R"("yes")"}},
      {"stream_options", {R"({"include_usage": 3})"}},
      {"model", {"3"}},
      {"response_format", {R"({"type": "yaml"})", R"({"type": "json_schema"})", "{}", "3"}},
      {"tool_choice", {R"("required")", R"({"type": "function", "function": {"name": "f"}})"}},
      {"best_of", {"2"}},
      {"suffix", {R"("end")"}},
      {"guided_regex", {R"("(a")"}},
      {"guided_grammar", {R"("root ::= a")"}},
      {"allowed_token_ids", {"[]", "[331]", "5"}},
      {"bad_words", {R"([" "])", "[1]", to_text(std::string(kMaxBadWordBytes + 1, 'x'))}},
      {"guided_choice", {"[]", "[1]"}},
      {"structured_outputs",
       {R"({"grammar": "a"})", R"({"json": "{"})", R"({"regex": "a", "json_object": true})"}},
      {"use_beam_search", {"true"}},
  };
  for (const auto& [field, values] : bad_values) {
    for (const std::string& value : values) {
      expect_rejected(kCompletions, field, value);
      expect_rejected(kChat, field, value);
    }
  }
  for (const char* value :
       {"null", "5", "{}", "[]", R"("")", "[331]", "[-1]", R"([1, "a"])", "[[]]", "[[[1]]]"}) {
    expect_rejected(kCompletions, "prompt", value);
  }
  for (const char* value :
       {"null", "[]", R"("Hi")", R"([{"role": "user", "content": [{"type": "image_url"}]}])"}) {
    expect_rejected(kChat, "messages", value);
  }
  expect_rejected(kCompletions, "logprobs", "21");
  expect_rejected(kChat, "top_logprobs", "2");
  expect_rejected(kChat, "chat_template_kwargs", "[]");
}

TEST(Requests, NeutralValuesAndHarmlessFieldsAreAccepted) {
  const Json body = with(greeting(), R"({"max_tokens": 1, "response_format": {"type": "text"}, "best_of": 1,
      "tool_choice": "auto", "tools": [], "length_penalty": 1.0, "guided_json": null, "user": "u", "store": false})");
  EXPECT_EQ(TinyApi().chat(body)["usage"]["completion_tokens"], 1);
}

TEST(Requests, BrokenBodiesAndWrongRoutes) {
  TinyApi api("qwen3", {.names = {"tiny", "alias"}});
  expect_error(api.send("POST", kCompletions, R"({"prompt": )"), 400, "not valid JSON");
  expect_error(api.send("POST", kCompletions, "{\"prompt\": \"\xFF\"}"), 400, "not valid JSON");
  expect_error(api.send("POST", kCompletions, "[]"), 400, "JSON object");
  expect_error(api.send("POST", kCompletions, std::string(100000, '[')), 400, "nests deeper");
  expect_error(api.send("POST", kChat, R"({"messages": [3]})"), 400, "message");
  expect_error(api.send("GET", kCompletions, ""), 405, "POST");
  expect_error(api.send("GET", "/v1/nothing", ""), 404, "/v1/nothing");

  const Reply wrong = api.send("POST", kCompletions, R"({"prompt": [1], "model": "gpt-4"})");
  EXPECT_EQ(expect_error(wrong, 404, "gpt-4")["code"], "model_not_found");
  EXPECT_EQ(api.complete(json(R"({"prompt": [1], "model": "alias"})"))["model"], "tiny");
  EXPECT_EQ(json(api.send("GET", "/v1/models", "").body)["data"][1]["id"], "alias");
}

TEST(Requests, PromptAndOutputMustFitTheModel) {
  TinyApi api;
  const auto send = [&](const Json& prompt, const Json& max_tokens) {
    return api.send("POST", kCompletions, to_text({{"prompt", prompt}, {"max_tokens", max_tokens}}));
  };
  const std::vector<Token> prompt(TinyApi::kMaxModelLen - 6, 1);
  EXPECT_EQ(send(prompt, 6).status, 200);
  EXPECT_EQ(send(prompt, nullptr).status, 200);
  EXPECT_EQ(expect_error(send(prompt, 7), 400, "6 would fit")["code"], "context_length_exceeded");
  expect_error(send(std::vector<Token>(TinyApi::kMaxModelLen, 1), nullptr), 400,
               "maximum context length is 256");

  std::string huge;
  while (huge.size() < 300000) huge += "€";
  expect_error(send(huge, 1), 400, "300000 bytes");  // bytes, not tokens: it was never tokenised whole
}

TEST(Requests, ScoringThatWouldFillTheMemoryIsRefused) {
  const Json request = {{"prompt", std::vector(4, std::vector<Token>(250, 1))},
                        {"n", 256},
                        {"echo", true},
                        {"logprobs", 20},
                        {"max_tokens", 1}};
  expect_error(TinyApi().send("POST", kCompletions, to_text(request)), 400, "more than 4194304 values");
}

TEST(Requests, NoEntryPointDoublesTheBos) {
  constexpr Token kBos = 1;
  TinyApi api("llama");
  const std::vector<Token> prompt = request_for(api, kChat, greeting()).prompt;
  EXPECT_EQ(prompt.front(), kBos);
  EXPECT_EQ(std::ranges::count(prompt, kBos), 1);
  for (const Json& body : {greeting(), with(greeting(), R"({"add_special_tokens": true})")}) {
    EXPECT_EQ(request_for(api, kChat, body).prompt, prompt);
    EXPECT_EQ(api.post("/tokenize", body)["tokens"], prompt);
  }

  const Json raw = json(R"({"prompt": "The fox"})");
  const Json bare = with(raw, R"({"add_special_tokens": false})");
  EXPECT_EQ(request_for(api, kCompletions, raw).prompt.front(), kBos);
  EXPECT_NE(request_for(api, kCompletions, bare).prompt.front(), kBos);
  for (const Json& body : {raw, bare}) {
    EXPECT_EQ(api.post("/tokenize", body)["tokens"], request_for(api, kCompletions, body).prompt);
  }
}

TEST(Requests, TheTemplateGetsToolsVariablesAndSwitches) {
  const TempDir folder;
  TinyApi api("qwen3", {.chat_template =
                            folder.write("t.jinja",
                                         "{{ a }}{{ b }}{% for t in tools or [] %}{{ t.function.name }}"
                                         "{% endfor %}{% for m in messages %}[{{ m.content }}]{% endfor %}"
                                         "{% if add_generation_prompt %}>{% endif %}"),
                        .default_chat_template_kwargs = Config::parse(R"({"a": 1, "b": 2})", "the test")});
  const auto render = [&](std::string_view more) {
    const Json tokens = api.post("/tokenize", with(greeting(), more))["tokens"];
    return api.post("/detokenize", {{"tokens", tokens}})["prompt"];
  };
  EXPECT_EQ(render("{}"), "12[Hi]>");
  EXPECT_EQ(render(R"({"chat_template_kwargs": {"b": 3}, "add_generation_prompt": false})"), "13[Hi]");
  EXPECT_EQ(render(R"({"tools": [{"type": "function", "function": {"name": "look"}}]})"), "12look[Hi]>");
  EXPECT_EQ(render(R"({"continue_final_message": true})"), "12[Hi");
}

TEST(Requests, TokenizerInfoHasWhatLmEvalReads) {
  const Json info = json(TinyApi().send("GET", "/tokenizer_info", "").body);
  EXPECT_EQ(info.at("eos_token"), "<|im_end|>");
  EXPECT_EQ(info.at("pad_token"), "<|endoftext|>");
  EXPECT_EQ(info.at("bos_token"), nullptr);
  EXPECT_THAT(to_text(info.at("chat_template")), HasSubstr("add_generation_prompt"));
}

TEST(Requests, WithoutATokenizerOnlyIdsGoInAndOut) {
  TinyApi api("mixtral", {.skip_tokenizer_init = true});
  const Json choice = api.complete(json(R"({"prompt": [9, 8], "max_tokens": 2, "logprobs": 0, "echo": true,
                                            "logit_bias": {"7": 100}})"))["choices"][0];
  EXPECT_EQ(choice["text"], "");
  EXPECT_EQ(choice["token_ids"], json("[7, 7]"));
  EXPECT_EQ(choice["logprobs"]["tokens"][0], "token_id:9");
  expect_error(api.send("POST", kCompletions, R"({"prompt": "a"})"), 400, "--skip-tokenizer-init");
  expect_error(api.send("POST", kCompletions, R"({"prompt": [1], "stop": "a"})"), 400,
               "--skip-tokenizer-init");
  expect_error(api.send("POST", kChat, to_text(greeting())), 400, "--skip-tokenizer-init");
}

TEST(Batch, KeepsItsOrderAndABadLineFailsAlone) {
  TinyApi api;
  const std::string long_body = R"({"prompt": [9, 8], "max_tokens": 200, "ignore_eos": true, "seed": 1})";
  const std::string input = R"({"custom_id": "long", "method": "POST", "url": "/v1/completions", "body": )" +
                            long_body + "}\r\r\n" + R"({"custom_id": "cut", "url":
{"custom_id": "route", "url": "/v1/moderations", "body": {}}
{"custom_id": "stream", "url": "/v1/completions", "body": {"prompt": [1], "stream": true}}
{"custom_id": "field", "url": "/v1/completions", "body": {"prompt": [999]}}
{"custom_id": 7, "url": "/v1/chat/completions", "body": {"messages": [{"role": "user", "content": "Hi"}]}})";

  for (const int concurrency : {1, 2, 100}) {
    std::vector<Json> lines;
    const BatchSummary summary =
        answer_batch(api.model, input, concurrency,
                     [&](std::string_view line, bool /*failed*/) { lines.push_back(json(line)); });
    Json outline;
    for (const Json& line : lines) {
      outline.push_back({line["custom_id"], line["response"]["status_code"]});
      EXPECT_EQ(line["error"].is_null(), line["response"]["status_code"] == 200);
    }
    ASSERT_EQ(
        outline,
        json(R"([["long", 200], [null, 400], ["route", 404], ["stream", 400], ["field", 400], [7, 200]])"));
    EXPECT_EQ(summary.num_failed, 4);
    EXPECT_THAT(to_text(lines[1]["error"]["message"]), HasSubstr("line 3"));
    EXPECT_EQ(lines[0]["response"]["body"]["choices"], api.complete(json(long_body))["choices"]);
  }
}

}  // namespace
}  // namespace moraine::testing
