// Each family's format, from the request to the reply, on a tiny random model that has the family's tokens.
#include <gmock/gmock.h>

#include <memory>

#include "scripted_api.h"

namespace moraine::testing {
namespace {

struct FamilyFormat {
  const char* name;    // a model_type with a built-in template, or
  const char* sample;  // a published template
  std::vector<std::string> tokens;
  std::string reasoned_call;  // after a prompt with thinking on
};

void PrintTo(const FamilyFormat& family, std::ostream* out) { *out << family.name; }

std::string dsml_call(std::string_view tag) {
  return fmt::format(
      "Hm.</think>\n\n<｜DSML｜{0}>\n<｜DSML｜invoke name=\"roll\">\n"
      R"(<｜DSML｜parameter name="n" string="false">7</｜DSML｜parameter>)"
      "\n</｜DSML｜invoke>\n</｜DSML｜{0}><|im_end|>",
      tag);
}

std::vector<FamilyFormat> family_formats() {
  return {
      {"deepseek_v32", nullptr, {"｜DSML｜", "<think>", "</think>"}, dsml_call("function_calls")},
      {"deepseek_v4", nullptr, {"｜DSML｜", "<think>", "</think>"}, dsml_call("tool_calls")},
      {"qwen4_moe",
       nullptr,
       {"<tool_call>", "</tool_call>", "<think>", "</think>"},
       "Hm.\n</think>\n\n<tool_call>\n<function=roll>\n<parameter=n>\n7\n</parameter>\n</function>\n</"
       "tool_call><|im_end|>"},
      {"gpt_oss",
       "openai-gpt-oss-120b",
       {"<|start|>", "<|channel|>", "<|message|>", "<|constrain|>", "<|end|>", "<|call|>", "<|return|>"},
       "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary to=functions.roll "
       R"(<|constrain|>json<|message|>{"n": 7}<|call|>)"},
      {"gemma4",
       "google-gemma-4-31B-it",
       {"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|\"|>", "<|tool_response>", "<turn|>"},
       "<|channel>thought\nHm.\n<channel|><|tool_call>call:roll{n:7}<tool_call|><|tool_response>"},
      {"minimax_m2",
       "MiniMax-M2",
       {"<minimax:tool_call>", "</minimax:tool_call>", "<think>", "</think>"},
       "Hm.\n</think>\n\n\n<minimax:tool_call>\n<invoke name=\"roll\">\n<parameter name=\"n\">7</parameter>\n"
       "</invoke>\n</minimax:tool_call><|im_end|>"},
      {"glm_moe_dsa",
       "GLM-4.7-Flash",
       {"<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", "<think>",
        "</think>"},
       "Hm.</think><tool_call>roll<arg_key>n</arg_key><arg_value>7</arg_value></tool_call><|im_end|>"},
      {"kimi_k25",
       "Kimi-K2-Thinking",
       {"<|tool_calls_section_begin|>", "<|tool_calls_section_end|>", "<|tool_call_begin|>",
        "<|tool_call_end|>", "<|tool_call_argument_begin|>", "<think>", "</think>"},
       "<think>Hm.</think><|tool_calls_section_begin|><|tool_call_begin|>functions.roll:0"
       R"(<|tool_call_argument_begin|>{"n": 7}<|tool_call_end|><|tool_calls_section_end|><|im_end|>)"},
  };
}

class FamilyFormats : public ::testing::TestWithParam<FamilyFormat> {
 protected:
  static constexpr const char* kRoll = R"({"type": "object", "required": ["n", "word"], "properties": {
      "n": {"type": "integer", "minimum": 1, "maximum": 6}, "word": {"type": "string", "maxLength": 4}}})";

  void SetUp() override {
    const FamilyFormat& family = GetParam();
    ServingOptions options;
    if (family.sample != nullptr) {
      options.chat_template = shared(fmt::format("samples/current/{}.jinja", family.sample));
      if (!exists(options.chat_template)) GTEST_SKIP() << options.chat_template << " is absent";
    }
    folder_.copy_fixture("models/qwen3");
    remove(folder_.path() / "chat_template.jinja");
    folder_.write("tokenizer_config.json", to_text({{"extra_special_tokens", family.tokens}}));
    // The weights stay Qwen3's, whose config has been read by then.
    const Checkpoint checkpoint = open_checkpoint(folder_.path());
    folder_.write("config.json", to_text({{"model_type", family.name}}));
    scripted = std::make_unique<ScriptedApi>(checkpoint, std::move(options), 4096);
  }

  static bool fits_roll(const Json& value) {
    return value.size() == 2 && value.at("n") >= 1 && value.at("n") <= 6 && value.at("word").is_string();
  }

  static Json asking(std::string_view fields) {
    return with(json(R"({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 600, "seed": 1,
                         "temperature": 1, "top_k": 0, "top_p": 1})"),
                fields);
  }

  static Json with_roll(std::string_view fields) {
    Json request = asking(fields);
    request["tools"][0] = {{"type", "function"},
                           {"function", {{"name", "roll"}, {"parameters", json(kRoll)}}}};
    return request;
  }

  std::unique_ptr<ScriptedApi> scripted;

 private:
  const TempDir folder_;
};

INSTANTIATE_TEST_SUITE_P(Families, FamilyFormats, ::testing::ValuesIn(family_formats()),
                         [](const auto& info) { return std::string(info.param.name); });

TEST_P(FamilyFormats, AreReadWithNoFlagAndEndTheTurn) {
  const Json request = with_roll(R"({"enable_thinking": true})");
  const std::vector<Token> script = scripted->tokens({GetParam().reasoned_call});
  EXPECT_THAT(scripted->job(kChat, request).task.choices[0].stop_tokens, ::testing::Contains(script.back()));
  const Json choice = scripted->choice_of(kChat, request, script, FinishReason::stop, 2);
  EXPECT_EQ(choice["finish_reason"], "tool_calls");
  EXPECT_EQ(choice["message"]["reasoning"], "Hm.");
  EXPECT_EQ(choice["message"]["content"], nullptr);
  EXPECT_EQ(choice["message"]["tool_calls"].at(0)["function"],
            json(R"({"name": "roll", "arguments": "{\"n\": 7}"})"));
}

TEST_P(FamilyFormats, AForcedCallIsValidWithThinkingOffOrLimited) {
  for (const char* thinking :
       {R"({"reasoning_effort": "none"})", R"({"think": true, "thinking_budget": 5})"}) {
    const Json request =
        with(with_roll(R"({"tool_choice": "required", "parallel_tool_calls": false, "n": 6})"), thinking);
    const Json choices = scripted->api.chat(request)["choices"];
    for (const Json& choice : choices) {
      ASSERT_EQ(choice["finish_reason"], "tool_calls") << choice;
      EXPECT_EQ(choice["message"]["content"], nullptr);
      EXPECT_TRUE(request.contains("think") || choice["message"]["reasoning"].is_null()) << choice;
      ASSERT_EQ(choice["message"]["tool_calls"].size(), 1);
      EXPECT_PRED1(fits_roll,
                   json(choice["message"]["tool_calls"][0]["function"]["arguments"].get<std::string>()));
    }
  }
}

TEST_P(FamilyFormats, AForcedCallComesThroughMessagesToo) {
  Json request =
      asking(R"({"tool_choice": {"type": "tool", "name": "roll"}, "thinking": {"type": "disabled"}})");
  request["tools"][0] = {{"name", "roll"}, {"input_schema", json(kRoll)}};
  const Json reply = scripted->api.post(kMessages, request);
  ASSERT_EQ(reply["stop_reason"], "tool_use") << reply;
  ASSERT_EQ(reply["content"].size(), 1) << reply;
  EXPECT_PRED1(fits_roll, reply["content"][0]["input"]);
}

TEST_P(FamilyFormats, AnAnswerFollowsItsSchemaAfterTheReasoning) {
  Json request = asking(R"({"think": true, "thinking_budget": 5, "n": 6})");
  request["response_format"] = {{"type", "json_schema"}, {"json_schema", {{"schema", json(kRoll)}}}};
  const Json choices = scripted->api.chat(request)["choices"];
  for (const Json& choice : choices) {
    ASSERT_EQ(choice["finish_reason"], "stop") << choice;
    EXPECT_PRED1(fits_roll, json(choice["message"]["content"].get<std::string>()));
  }
}

class ChannelBudgets : public FamilyFormats {};

INSTANTIATE_TEST_SUITE_P(Families, ChannelBudgets,
                         ::testing::Values(family_formats()[3], family_formats()[4]),
                         [](const auto& info) { return std::string(info.param.name); });

TEST_P(ChannelBudgets, ThinkingThatIsOffIsClosedAsTheModelWouldCloseIt) {
  const bool is_harmony = GetParam().name == std::string_view("gpt_oss");
  const Tokenizer& tokenizer = scripted->api.model.tokenizer();
  const Request request = scripted->job(kChat, asking(R"({"think": false})")).task.choices[0];
  EXPECT_THAT(tokenizer.decode(request.prompt, false),
              ::testing::HasSubstr(is_harmony ? "Reasoning: low" : "<channel|>"));

  std::shared_ptr<const Constraint> budget = request.constraint;
  for (int round = 0; round < (is_harmony ? 2 : 1); ++round) {
    for (const Token token :
         scripted->tokens({is_harmony ? "<|channel|>analysis<|message|>" : "<|channel>"})) {
      budget = budget->after(token);
    }
    std::string forced;
    while (!budget->allows_all()) {
      Token token = 0;
      while (!budget->allowed().has(token)) ++token;
      forced += tokenizer.bytes(token);
      budget = budget->after(token);
    }
    EXPECT_EQ(forced, is_harmony ? "<|end|><|start|>assistant" : "thought\n<channel|>");
  }
}

TEST(TextSide, OfAModelWithAnotherVisionEncoderRefusesAnImageClearly) {
  const TempDir folder;
  folder.copy_fixture("models/qwen3");
  Json config = read_json(folder.path() / "config.json");
  config["vision_config"] = {{"model_type", "other"}};
  folder.write("config.json", to_text(config));
  TinyApi api(open_checkpoint(folder.path()), {});
  const Json request = json(R"({"messages": [{"role": "user", "content": [
      {"type": "image_url", "image_url": {"url": "data:,"}}]}]})");
  EXPECT_THAT([&] { api.chat(request); }, fails_with("400", "only the text side of this model"));
}

}  // namespace
}  // namespace moraine::testing
