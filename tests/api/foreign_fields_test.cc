// The fields of other servers and routes, on every protocol.
#include <gmock/gmock.h>

#include "scripted_api.h"

namespace moraine::testing {
namespace {

class ForeignFields : public ::testing::TestWithParam<const char*> {
 protected:
  Json body(std::string_view more) const {
    const std::string_view path = GetParam();
    if (path == kCompletions) return with(json(R"({"prompt": "The fox"})"), more);
    if (path == kResponses) return with(json(R"({"input": "Hi"})"), more);
    return with(path == kChat ? scripted.chat : with(scripted.chat, R"({"max_tokens": 7})"), more);
  }

  Task task(std::string_view more) { return scripted.job(GetParam(), body(more)).task; }
  Request choice(std::string_view more) { return task(more).choices.at(0); }

  void expect_refused(std::string_view more, const std::string& field) {
    const Reply reply = scripted.api.send("POST", GetParam(), to_text(body(more)));
    ASSERT_EQ(reply.status, 400) << more;
    EXPECT_THAT(json(reply.body)["error"]["message"].get<std::string>(), says('"' + field + '"')) << more;
  }

  bool may_write(std::string_view more, const std::string& text) {
    std::shared_ptr<const Constraint> constraint = choice(more).constraint;
    for (const Token token : scripted.tokens({text})) {
      if (constraint) constraint = constraint->after(token);
    }
    return constraint && constraint->allowed().has(kEndOfTurn);
  }

  ScriptedApi scripted;
};

TEST_P(ForeignFields, SynonymsAreHonoured) {
  for (const char* more :
       {R"({"n_predict": 7})", R"({"max_new_tokens": 7, "max_tokens": 7})", R"({"max_output_tokens": 7})",
        R"({"options": {"num_predict": 7}})", R"({"n_predict": -1, "max_tokens": 7})"}) {
    EXPECT_EQ(choice(more).max_tokens, 7) << more;
  }
  const Task asked =
      task(R"({"repeat_penalty": 1.5, "stop_sequences": ["a"], "stop": "a", "no_stop_trim": true,
      "options": {"temperature": 0.25, "seed": 3}, "sampling_params": {"min_new_tokens": 2}})");
  const Request& first = asked.choices.at(0);
  EXPECT_EQ(first.sampling.repetition_penalty, 1.5);
  EXPECT_EQ(first.sampling.temperature, 0.25);
  EXPECT_EQ(first.sampling.seed, 3);
  EXPECT_EQ(first.min_tokens, 2);
  EXPECT_THAT(asked.text.stop, ::testing::ElementsAre("a"));
  EXPECT_TRUE(asked.text.include_stop_str_in_output);

  expect_refused(R"({"max_tokens": 7, "n_predict": 8})", "n_predict");
  expect_refused(R"({"temperature": 1, "options": {"temperature": 0}})", "options.temperature");
  expect_refused(R"({"options": {"repeat_penalty": "high"}})", "options.repeat_penalty");
}

TEST_P(ForeignFields, EveryWayToPrescribeAFormatIsHonoured) {
  for (const char* more :
       {R"({"json_schema": {"const": 7}})", R"({"regex": "7"})", R"({"format": {"const": 7}})",
        R"({"grammar": "root ::= \"\\x37\""})", R"({"sampling_params": {"ebnf": "root ::= [7]"}})",
        R"({"guided_grammar": "# a: b\nroot ::= \"7\""})",
        R"({"structured_outputs": {"grammar": "start: '7'"}})",
        R"({"sampling_params": {"json_schema": "{\"const\": 7}"}})",
        R"({"response_format": {"type": "json_object", "schema": {"const": 7}}})",
        R"({"text": {"format": {"type": "json_schema", "schema": {"const": 7}}}})",
        R"({"output_format": {"type": "json_schema", "schema": {"const": 7}}, "format": {"const": 7}})"}) {
    EXPECT_TRUE(may_write(more, "7")) << more;
    EXPECT_FALSE(may_write(more, "{}")) << more;
  }
  EXPECT_TRUE(may_write(R"({"format": "json"})", "{}"));
  expect_refused(R"({"format": "json", "regex": "7"})", "format");
  expect_refused(R"({"grammar": "root ::= x"})", "grammar");
}

TEST_P(ForeignFields, TokenFiltersAreHonoured) {
  EXPECT_TRUE(may_write(R"({"bad_words": ["7"]})", "8"));
  EXPECT_FALSE(may_write(R"({"bad_words": ["7"]})", "7"));
  EXPECT_FALSE(may_write(R"({"sampling_params": {"allowed_token_ids": [312]}})", "7"));
}

TEST_P(ForeignFields, WhatIsNotImplementedIsNamed) {
  const Json fields = json(R"({"grammar_lazy": true, "mirostat": 2, "typical_p": 0.5, "dry_multiplier": 0.8,
      "adaptive_target": 0.5, "samplers": ["top_k"], "stop_regex": "a", "lora_path": "a", "priority": 1,
      "template": "a", "images": ["a"], "format": "yaml", "previous_response_id": "a", "container": "a"})");
  for (const auto& [field, value] : fields.items()) expect_refused(to_text({{field, value}}), field);
  expect_refused(R"({"options": {"mirostat": 1}})", "options.mirostat");
  expect_refused(R"({"reasoning": {"mode": "pro"}})", "reasoning.mode");
  expect_refused(R"({"repeat_penalty": 1.1, "repeat_last_n": 64})", "repeat_last_n");
}

TEST_P(ForeignFields, WhatCannotChangeTheAnswerIsAccepted) {
  const Request plain = choice(R"({"repetition_penalty": 1})");
  const Request full =
      choice(R"({"repetition_penalty": 1, "grammar": "", "mirostat": 0, "mirostat_tau": 5, "typical_p": 1.0,
      "top_n_sigma": -1, "repeat_last_n": 64, "priority": 0, "cache_prompt": true, "keep_alive": "5m", "format": "",
      "options": {"num_ctx": 4096}, "user": "u", "metadata": {"a": "b"}, "never_heard_of": {"grammar": "a"}})");
  EXPECT_EQ(full.prompt, plain.prompt);
  EXPECT_EQ(full.constraint, nullptr);
}

TEST_P(ForeignFields, ACacheSaltReachesTheEngine) {
  EXPECT_EQ(choice(R"({"cache_salt": "pepper"})").cache_salt, "pepper");
  for (const Json& salt : {Json(""), Json(7), Json(std::string(1025, 'a'))}) {
    expect_refused(to_text({{"cache_salt", salt}}), "cache_salt");
  }
}

INSTANTIATE_TEST_SUITE_P(Protocols, ForeignFields,
                         ::testing::Values(kCompletions, kChat, kMessages, kResponses));

TEST(FieldsOfARoute, AreRefusedOnAnother) {
  ScriptedApi scripted;
  const auto expect_refused = [&](const char* path, const Json& request, std::string_view more,
                                  const char* field) {
    EXPECT_THAT([&] { scripted.job(path, with(request, more)); }, fails_with(field)) << more;
  };
  expect_refused(kCompletions, scripted.completion, R"({"tools": [{"name": "f"}]})", "tools");
  expect_refused(kCompletions, scripted.completion, R"({"reasoning_effort": "low"})", "reasoning_effort");
  expect_refused(kChat, scripted.chat, R"({"system": "Be brief."})", "system");
  expect_refused(kChat, scripted.chat, R"({"prompt": "The"})", "prompt");
  expect_refused(kChat, scripted.chat, R"({"documents": [{"text": "a"}]})", "documents");
  expect_refused(kChat, scripted.chat, R"({"tools": [{"type": "custom", "custom": {"name": "f"}}]})",
                 "tools[0].type");
  expect_refused(kChat, scripted.chat, R"({"messages": [{"role": "user", "content": "a", "images": ["b"]}]})",
                 "images");
  expect_refused(kResponses, scripted.chat, R"({"input": "Hi"})", "messages");
}

TEST(FieldsOfARoute, ALimitBelowZeroIsTheRestOfTheContext) {
  ScriptedApi scripted;
  const Request choice =
      scripted.job(kCompletions, with(scripted.completion, R"({"n_predict": -1})")).task.choices[0];
  EXPECT_EQ(choice.prompt.size() + choice.max_tokens, TinyApi::kMaxModelLen);
}

}  // namespace
}  // namespace moraine::testing
