#include <gmock/gmock.h>

#include "scripted_api.h"
#include "support/generate.h"

namespace moraine::testing {
namespace {

class Structured : public ::testing::Test {
 protected:
  static constexpr const char* kSchema = R"({"type": "object", "required": ["n", "word"], "properties": {
      "n": {"type": "integer", "minimum": 1, "maximum": 6}, "word": {"type": "string", "maxLength": 4}}})";

  // It shows the Hermes format and think tags, and ends with whatever `tail` is.
  static constexpr std::string_view kTemplate =
      "{# <tool_call> </think> #}{% for t in tools or [] %}{{ t.function.name }}{% endfor %}"
      "{% for m in messages %}{{ m.content }}{% endfor %}{{ tail }}";

  static bool fits_schema(const Json& text) {
    const Json value = json(text.get<std::string>());
    return value.size() == 2 && value.at("n") >= 1 && value.at("n") <= 6 && value.at("word").is_string();
  }

  Json request_with(std::string_view fields) const {
    return with(with(scripted.chat, R"({"seed": 1, "n": 4, "temperature": 1, "top_k": 0})"), fields);
  }

  Json with_schema(std::string_view fields = "{}") const {
    Json request = request_with(fields);
    request["response_format"] = {{"type", "json_schema"}, {"json_schema", {{"schema", json(kSchema)}}}};
    return request;
  }

  Json with_tools(std::string_view fields) const {
    Json request = request_with(fields);
    for (const char* name : {"roll", "toss"}) {
      request["tools"].push_back(
          {{"type", "function"}, {"function", {{"name", name}, {"parameters", json(kSchema)}}}});
    }
    return request;
  }

  Request first_choice(const Json& request) {
    return std::get<Job>(route(api.model, "POST", kChat, to_text(request))).task.choices[0];
  }

  bool may_write(const Json& request, const std::string& text) {
    std::shared_ptr<const Constraint> constraint = first_choice(request).constraint;
    if (!constraint) return true;
    for (const Token token : scripted.tokens({text})) {
      if (constraint) constraint = constraint->after(token);
    }
    return constraint && constraint->allowed().has(kEndOfTurn);
  }

  const TempDir folder;
  ScriptedApi scripted{{.chat_template = folder.write("agent.jinja", kTemplate)}};
  TinyApi& api = scripted.api;
};

TEST_F(Structured, ARandomModelWritesWhatTheSchemaSaysAndStopsThere) {
  for (const char* fields : {"{}", R"({"ignore_eos": true})", R"({"min_tokens": 200})",
                             R"({"logit_bias": {"312": 100, "311": 100}})"}) {
    const Json choices = api.chat(with_schema(fields))["choices"];
    for (const Json& choice : choices) {
      EXPECT_PRED1(fits_schema, choice["message"]["content"]) << fields;
      EXPECT_EQ(choice["finish_reason"], "stop");
    }
    EXPECT_NE(choices[0]["message"], choices[1]["message"]);
    EXPECT_EQ(joined_choices(api.stream(kChat, with_schema(fields))), nlohmann::json(choices));
  }
  EXPECT_EQ(api.chat(with_schema(R"({"max_tokens": 3})"))["choices"][0]["finish_reason"], "length");
}

TEST_F(Structured, VllmsFieldsWorkOnCompletionsToo) {
  const auto text = [&](std::string_view fields) {
    return api.complete(
        with(with(scripted.completion, R"({"max_tokens": 200, "seed": 1})"), fields))["choices"][0]["text"];
  };
  EXPECT_THAT(text(R"({"structured_outputs": {"choice": ["sí", "no"]}})"), ::testing::AnyOf("sí", "no"));
  EXPECT_THAT(text(R"({"guided_regex": "\\d{3}-[a-c]"})").get<std::string>(),
              ::testing::MatchesRegex("[0-9]{3}-[a-c]"));
  EXPECT_PRED1(fits_schema, text(to_text({{"guided_json", kSchema}})));
  EXPECT_EQ(text(R"({"guided_regex": "a{1,9}", "ignore_eos": true})"), "aaaaaaaaa");
  EXPECT_EQ(text(R"({"guided_regex": "a{1,9}", "min_tokens": 4, "logit_bias": {"312": 100}})"), "aaaa");
}

TEST_F(Structured, ForcedCallsAreMade) {
  const char* toss = R"({"type": "function", "function": {"name": "toss"}})";
  for (const std::string& choice :
       {std::string(R"("required")"), std::string(toss),
        fmt::format(R"({{"type": "allowed_tools", "allowed_tools": {{"mode": "required", "tools": [{}]}}}})",
                    toss)}) {
    const Json reply =
        api.chat(with_tools(fmt::format(R"({{"tool_choice": {}, "parallel_tool_calls": false}})", choice)));
    for (const Json& one : reply["choices"]) {
      ASSERT_EQ(one["finish_reason"], "tool_calls") << one;
      EXPECT_EQ(one["message"]["content"], nullptr);
      const Json& function = one["message"]["tool_calls"].at(0)["function"];
      EXPECT_PRED1(fits_schema, function["arguments"]);
      EXPECT_TRUE(function["name"] == "toss" || choice == R"("required")");
    }
  }
}

TEST_F(Structured, UnforcedCallsAreHeldOnlyToWhatIsStrictOrAllowed) {
  const auto call = [](std::string_view name, std::string_view arguments) {
    return fmt::format(R"(<tool_call>{{"name": "{}", "arguments": {}}}</tool_call>)", name, arguments);
  };
  Json strict = with_tools("{}");
  EXPECT_EQ(first_choice(strict).constraint, nullptr);
  strict["tools"][0]["function"]["strict"] = true;
  EXPECT_TRUE(may_write(strict, "Hello"));
  EXPECT_TRUE(may_write(strict, "So: " + call("roll", R"({"n": 1, "word": ""})") + call("toss", "{}")));
  EXPECT_FALSE(may_write(strict, "So: " + call("roll", "{}")));

  const Json narrowed =
      with_tools(R"({"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto",
      "tools": [{"type": "function", "function": {"name": "toss"}}]}}})");
  EXPECT_TRUE(may_write(narrowed, call("toss", "{}")));
  EXPECT_FALSE(may_write(narrowed, call("roll", "{}")));

  const Json either = with_tools(R"({"response_format": {"type": "json_object"}})");
  const std::string quoting = to_text({{"a", "<tool_call>roll{}"}});
  EXPECT_TRUE(may_write(either, call("roll", "{}")));
  EXPECT_TRUE(may_write(either, quoting));
  EXPECT_FALSE(may_write(either, "Hello"));
  EXPECT_EQ(scripted.choice_of(kChat, either, scripted.tokens({quoting, "<|im_end|>"}), FinishReason::stop,
                               2)["message"]["content"],
            quoting);
}

TEST_F(Structured, OnlyAStrictFunctionIsRefusedForItsSchema) {
  for (const char* pattern : {R"((a)\1)", "((a{999}){999}){999}"}) {
    Json request = with_tools(R"({"tool_choice": "required", "max_tokens": 1})");
    request["tools"][0]["function"]["parameters"]["properties"]["word"]["pattern"] = pattern;
    request["tools"][1]["function"]["strict"] = true;
    EXPECT_TRUE(may_write(request, R"(<tool_call>{"name": "roll", "arguments": {}}</tool_call>)"));
    EXPECT_FALSE(may_write(request, R"(<tool_call>{"name": "toss", "arguments": {}}</tool_call>)"));
    request["tools"][0]["function"]["strict"] = true;
    EXPECT_THAT([&] { api.chat(request); }, fails_with("400", "tools[0].function", "pattern"));
  }
}

TEST_F(Structured, ARandomModelFollowsARecursiveGrammar) {
  const Json reply = api.chat(request_with(R"x({"grammar": "root ::= \"(\" root \")\" | [a-c]"})x"));
  for (const Json& choice : reply["choices"]) {
    const std::string text = choice["message"]["content"];
    const size_t depth = text.size() / 2;
    EXPECT_THAT(text, ::testing::MatchesRegex(fmt::format(R"(\({{{0}}}[a-c]\){{{0}}})", depth)));
    EXPECT_EQ(choice["finish_reason"], "stop");
  }
}

// Makes the model write a script first, as far as the real constraint follows it.
class ScriptThen final : public Constraint {
 public:
  ScriptThen(std::span<const Token> script, std::shared_ptr<const Constraint> real)
      : script_(script), real_(std::move(real)) {}

  TokenMask allowed() const override {
    TokenMask mask = real_->allowed();
    std::ranges::fill(mask.words, 0);
    mask.add(script_[0]);
    return mask;
  }

  std::shared_ptr<const Constraint> after(Token token) const override {
    if (token != script_[0]) return nullptr;
    return script_.size() == 1 ? real_->after(token)
                               : std::make_shared<ScriptThen>(script_.subspan(1), real_->after(token));
  }

 private:
  std::span<const Token> script_;
  std::shared_ptr<const Constraint> real_;
};

TEST_F(Structured, DraftsAtTheEndOfReasoningDoNotEscape) {
  const Checkpoint checkpoint = open_checkpoint(fixture("models/qwen3"));
  Engine drafting(checkpoint, {.model = {.dtype = "float32"},
                               .speculation = fixed({Speculation::Method::ngram, 3, 2, 4})});
  std::string reasoning = "0123456789";
  for (const char* drafted : {"The", "{{"}) {
    // The prompt has the same text, so it is drafted. Each length puts the marker elsewhere in a step.
    for (int i = 0; i < 4; ++i) {
      reasoning += static_cast<char>('A' + reasoning.size());
      Json body = with_schema(R"({"logit_bias": {"268": 100}})");  // "The"
      body["chat_template_kwargs"]["tail"] = reasoning + "</think>" + drafted + "<think>";
      Request request = first_choice(body);
      const std::vector<Token> script = scripted.tokens({reasoning, "</think>"});
      request.constraint = std::make_shared<ScriptThen>(script, request.constraint);
      const std::vector<Token> tokens = generate(drafting, request).tokens;
      EXPECT_PRED1(fits_schema, api.model.tokenizer().decode(std::span(tokens).subspan(script.size()), true));
      EXPECT_EQ(tokens, generate(api.model.engine(), request).tokens);
    }
  }
  EXPECT_GE(drafting.stats().speculation.num_accepted[2], 8);
}

TEST_F(Structured, ToolsAreListedWhereTheTemplateHasNoPlaceForThem) {
  const auto api_with = [&](const std::string& clues) {
    return TinyApi("qwen3", {.chat_template = folder.write(
                                 "bare.jinja",
                                 "{# " + clues +
                                     " #}"
                                     "{% for m in messages %}[{{ m.role }}: {{ m.content }}]{% endfor %}")});
  };
  const Json request =
      json(R"({"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}],
                                "tools": [{"type": "function", "function": {"name": "wait"}}]})");
  const auto prompt_with = [&](const std::string& clues) {
    TinyApi served = api_with(clues);
    return served.post("/detokenize", served.post("/tokenize", request))["prompt"].get<std::string>();
  };
  EXPECT_THAT(prompt_with("<｜tool▁sep｜>"), says("[system: Be brief.\n\n## Tools", R"({"name": "wait"})",
                                                  "NAME<｜tool▁sep｜>{", "[user: Hi]"));
  EXPECT_THAT(prompt_with("<｜tool▁sep｜> ```json"), says("function<｜tool▁sep｜>NAME\n```json\n{"));

  TinyApi no_format = api_with("");
  EXPECT_THAT([&] { no_format.chat(request); }, fails_with("400", "leave the tools out"));
  const Json forced = no_format.chat(
      with(request, R"({"tool_choice": "required", "parallel_tool_calls": false, "seed": 1})"));
  EXPECT_EQ(forced["choices"][0]["message"]["tool_calls"].at(0)["function"]["name"], "wait");
}

}  // namespace
}  // namespace moraine::testing
