#include <gmock/gmock.h>

#include "api/batch.h"
#include "base/file.h"
#include "scripted_api.h"

namespace moraine::testing {
namespace {

using ::testing::MatchesRegex;

// It shows the Hermes format and think tags, and ends with whatever `tail` is.
constexpr std::string_view kAgentTemplate =
    "{# </think> #}{% for t in tools or [] %}{{ t.function.name }}{% endfor %}"
    "{% for m in messages %}[{{ m.reasoning_content }}{{ m.content }}"
    "{% for c in m.tool_calls %}<tool_call>{{ c.function|tojson }}</tool_call>{% endfor %}]{% endfor %}{{ "
    "tail }}";

constexpr const char* kCallOfAdd = R"(<tool_call>{"name": "add", "arguments": {"n": 7}}</tool_call>)";

class Tools : public ::testing::Test {
 protected:
  Json answer(std::string_view more_fields, const std::vector<std::string>& pieces) {
    std::vector<Token> script = scripted.tokens(pieces);
    script.push_back(kEndOfTurn);
    return scripted.choice_of(kChat, with(request, more_fields), script, FinishReason::stop);
  }

  const TempDir folder;
  ScriptedApi scripted{{.chat_template = folder.write("agent.jinja", kAgentTemplate)}};
  const Json request =
      with(scripted.chat, R"({"tools": [{"type": "function", "function": {"name": "add"}}]})");
};

TEST_F(Tools, CallsComeInOpenAisFormAndCanBeSentBack) {
  const Json choice = answer("{}", {"<think>Sum.</think>", kCallOfAdd, "\n", kCallOfAdd});
  EXPECT_EQ(choice["finish_reason"], "tool_calls");
  const Json& message = choice["message"];
  EXPECT_EQ(message.at("content"), nullptr);
  EXPECT_EQ(message.at("reasoning"), "Sum.");
  EXPECT_EQ(message.at("reasoning_content"), "Sum.");
  const Json& calls = message.at("tool_calls");
  ASSERT_EQ(calls.size(), 2);
  EXPECT_THAT(calls[0].at("id").get<std::string>(), MatchesRegex("call_[0-9a-f]{32}"));
  EXPECT_NE(calls[0].at("id"), calls[1].at("id"));
  EXPECT_EQ(calls[1].at("type"), "function");
  EXPECT_EQ(calls[1].at("function"), json(R"({"name": "add", "arguments": "{\"n\": 7}"})"));

  const Json tokens = scripted.api.post("/tokenize", {{"messages", Json::array({message})}})["tokens"];
  EXPECT_EQ(scripted.api.post("/detokenize", {{"tokens", tokens}})["prompt"],
            fmt::format("[Sum.{0}{0}]", kCallOfAdd));
}

TEST_F(Tools, ACallThatTheLimitCutsIsNeverReportedAsFinished) {
  const std::vector<Token> script = scripted.tokens({kCallOfAdd});
  for (auto end = script.begin() + 1; end <= script.end(); ++end) {
    EXPECT_EQ(
        scripted.choice_of(kChat, request, {script.begin(), end}, FinishReason::length, 2)["finish_reason"],
        "length");
  }
  EXPECT_EQ(answer(R"({"stop": "7"})", {kCallOfAdd})["finish_reason"], "stop");
  EXPECT_EQ(answer(R"({"stop": "</tool_call>"})", {kCallOfAdd})["finish_reason"], "tool_calls");
}

TEST_F(Tools, TheRequestSaysWhatIsParsedAndShown) {
  for (const char* fields : {R"({"tool_choice": "none"})", R"({"tools": []})"}) {
    const Json choice = answer(fields, {kCallOfAdd});
    EXPECT_EQ(choice["message"]["content"], kCallOfAdd);
    EXPECT_EQ(choice["finish_reason"], "stop");
  }
  EXPECT_EQ(
      answer(R"({"parallel_tool_calls": false})", {kCallOfAdd, kCallOfAdd})["message"]["tool_calls"].size(),
      1);
  EXPECT_EQ(answer(R"({"include_reasoning": false})", {"<think>a</think>b"})["message"],
            json(R"({"role": "assistant", "content": "b", "reasoning": null, "reasoning_content": null})"));
  EXPECT_EQ(answer("{}", {"<think>a"})["message"]["content"], "");
}

TEST_F(Tools, ACallThatEndsTheReasoningIsMade) {
  for (const char* end : {"", "</think>"}) {
    const Json choice = answer("{}", {"<think>Add them. ", kCallOfAdd, end});
    EXPECT_EQ(choice["message"]["reasoning"], "Add them.");
    EXPECT_EQ(choice["finish_reason"], "tool_calls");
  }
}

TEST_F(Tools, TextHeldForAStopStringDoesNotMoveTheEndOfReasoning) {
  const std::vector<std::string> pieces = {"<think>", "one word", "</think>", "Seven", " it is"};
  const Json message = answer(R"({"stop": "word</think>Seven ok"})", pieces)["message"];
  EXPECT_EQ(message["reasoning"], "one word");
  EXPECT_EQ(message["content"], "Seven it is");
  EXPECT_EQ(message, answer("{}", pieces)["message"]);
}

TEST_F(Tools, TheEndOfThePromptSaysWhetherReasoningHasBegun) {
  const char* open = R"({"chat_template_kwargs": {"tail": "<think>\n"}})";
  EXPECT_EQ(
      answer(R"({"chat_template_kwargs": {"tail": "<think></think>"}})", {"Seven"})["message"]["content"],
      "Seven");
  const Json message = answer(open, {"Hm</think>Seven"})["message"];
  EXPECT_EQ(message["reasoning"], "Hm");
  EXPECT_EQ(message["content"], "Seven");
  EXPECT_EQ(
      answer(
          R"({"continue_final_message": true, "messages": [{"role": "assistant", "content": "<think>H"}]})",
          {"m</think>Seven"})["message"]["reasoning"],
      "m");
}

TEST_F(Tools, ABatchAndAStreamOfTheRealModelAreParsedToo) {
  const Json body = with(request, R"({"chat_template_kwargs": {"tail": "<think>"}, "temperature": 0,
                                      "max_tokens": 8, "ignore_eos": true, "n": 2})");
  Json line;
  answer_batch(scripted.api.model,
               to_text({{"custom_id", "a"}, {"method", "POST"}, {"url", kChat}, {"body", body}}), 1,
               [&](std::string_view text, bool /*failed*/) { line = json(text); });
  const Json& choices = line["response"]["body"]["choices"];
  EXPECT_TRUE(choices.at(1).at("message").at("reasoning").is_string()) << line;
  EXPECT_EQ(joined_choices(scripted.api.stream(kChat, body)), nlohmann::json(choices));
}

TEST_F(Tools, AFormatThatNoParserReadsIsA400UnlessAParserIsNamed) {
  const std::filesystem::path file =
      folder.write("foreign.jinja",
                   "{{ tools|tojson }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}"
                   "<tool_call>{{ c.function.name }}({{ c.function.arguments|tojson }})</tool_call>{% endfor "
                   "%}{% endfor %}");
  TinyApi foreign("qwen3", {.chat_template = file});
  const Json brief = with(request, R"({"max_tokens": 1})");
  for (const char* fields : {"{}", R"({"tool_choice": "required"})"}) {
    EXPECT_THAT([&] { foreign.chat(with(brief, fields)); }, fails_with("400", "tools", "--tool-call-parser"));
  }
  EXPECT_NO_THROW(foreign.chat(with(brief, R"({"tool_choice": "none"})")));
  EXPECT_NO_THROW(foreign.post("/tokenize", brief));
  for (const char* name : {"hermes", "none"}) {
    EXPECT_NO_THROW(
        TinyApi("qwen3", {.chat_template = file, .tool_call_parser = tool_format_named(name)}).chat(brief));
  }
}

TEST_F(Tools, GranitesCallNeedsNoMarker) {
  ScriptedApi granite(
      {.chat_template = folder.path() / "agent.jinja", .tool_call_parser = tool_format_named("granite")});
  const std::vector<Token> script = granite.tokens({R"([{"name": "add", "arguments": {"n": 7}}]<|im_end|>)"});
  Json strict = request;
  strict["tools"][0]["function"]["strict"] = true;
  for (const Json& body : {request, strict}) {
    const Json choice = granite.choice_of(kChat, body, script, FinishReason::stop, 3);
    EXPECT_EQ(choice["finish_reason"], "tool_calls");
    EXPECT_EQ(choice["message"]["content"], nullptr);
    EXPECT_EQ(choice["message"]["tool_calls"].at(0)["function"],
              json(R"({"name": "add", "arguments": "{\"n\": 7}"})"));
  }
}

TEST_F(Tools, FlagsOverruleTheTemplateAndSpecialMarkersAreSeen) {
  const TempDir model;
  model.copy_fixture("models/qwen3");
  for (const char* name : {"tokenizer.json", "tokenizer_config.json"}) {
    constexpr std::string_view kSpare = "<|im_start|>";
    std::string text = read_text(model.path() / name);
    for (size_t at = text.find(kSpare); at != std::string::npos; at = text.find(kSpare)) {
      text.replace(at, kSpare.size(), "[TOOL_CALLS]");
    }
    model.write(name, text);
  }
  ScriptedApi mistral({.chat_template = folder.path() / "agent.jinja",
                       .tool_call_parser = tool_format_named("mistral"),
                       .reasoning_parser = reasoning_format_named("none")},
                      model.path());
  const std::vector<Token> script = mistral.tokens({"<think><|endoftext|>[TOOL_CALLS]add{}<|im_end|>"});
  const Json message = mistral.choice_of(kChat, request, script, FinishReason::stop)["message"];
  EXPECT_EQ(message["content"], "<think>");
  EXPECT_THAT(message.at("tool_calls").at(0).at("id").get<std::string>(), MatchesRegex("[0-9a-f]{9}"));
  EXPECT_EQ(mistral.choice_of(kChat, mistral.chat, script, FinishReason::stop)["message"]["content"],
            "<think>add{}");
}

}  // namespace
}  // namespace moraine::testing
