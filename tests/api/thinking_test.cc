#include <gmock/gmock.h>

#include "scripted_api.h"
#include "support/generate.h"

namespace moraine::testing {
namespace {

constexpr std::array kWaysToTurnOff = {
    R"({"reasoning_effort": "none"})",
    R"({"reasoning": {"effort": "none"}})",
    R"({"reasoning": {"enabled": false}})",
    R"({"thinking": {"type": "disabled"}})",
    R"({"think": false})",
    R"({"enable_thinking": false})",
    R"({"thinking_token_budget": 0})",
    R"({"chat_template_kwargs": {"enable_thinking": false}})",
    R"({"chat_template_kwargs": {"thinking": false}})",
};

// A tiny model whose prompts end with `tail`.
class Thinker {
 public:
  explicit Thinker(const std::string& tail, ServingOptions options = {})
      : scripted(with_template(std::move(options), tail)) {}

  Json body(std::string_view more, const char* path = kChat) const {
    const Json start = path == kResponses ? json(R"({"input": "Hi"})") : scripted.chat;
    return with(
        with(start, R"({"max_tokens": 100, "seed": 1, "temperature": 1, "top_k": 0, "min_tokens": 40})"),
        more);
  }

  Request choice(std::string_view more, const char* path = kChat) {
    return scripted.job(path, body(more, path)).task.choices[0];
  }
  std::string prompt(std::string_view more, const char* path = kChat) {
    return text_of(choice(more, path).prompt);
  }
  std::string text_of(std::span<const Token> tokens) const {
    return scripted.api.model.tokenizer().decode(tokens, false);
  }

  const TempDir folder;
  ScriptedApi scripted;

 private:
  ServingOptions with_template(ServingOptions options, const std::string& tail) const {
    options.chat_template = folder.write(
        "t.jinja",
        "{# <tool_call> #}{% for t in tools or [] %}{{ t.function.name }}{% endfor %}{% for m in messages %}"
        "{{ m.content }}{% endfor %}" +
            tail);
    return options;
  }
};

TEST(Thinking, EveryWayToSwitchItReachesEveryVariable) {
  for (const char* is_off : {"enable_thinking is false", "thinking is false", "thinking_budget == 0",
                             "reasoning_effort == 'none'"}) {
    Thinker thinker(fmt::format("<think>{{% if {} %}}</think>{{% endif %}}", is_off));
    for (const char* path : {kChat, kMessages, kResponses}) {
      EXPECT_EQ(thinker.prompt("{}", path), "Hi<think>");
      for (const char* way : kWaysToTurnOff) {
        EXPECT_EQ(thinker.prompt(way, path), "Hi<think></think>") << is_off << way;
      }
    }
  }
  Thinker reluctant("{{ 'on' if thinking and thinking_budget != 0 }}",
                    {.default_chat_template_kwargs = Config::parse(R"({"thinking_budget": 0})", "the test")});
  for (const char* way :
       {R"({"reasoning_effort": "high"})", R"({"thinking": {"type": "adaptive"}})", R"({"think": true})",
        R"({"chat_template_kwargs": {"enable_thinking": true, "thinking_budget": 9}})"}) {
    EXPECT_EQ(reluctant.prompt(way), "Hion") << way;
  }
  EXPECT_EQ(reluctant.prompt(R"({"output_config": {"effort": "high"}})"), "Hi");
  EXPECT_THAT([&] { reluctant.prompt(R"({"think": true, "reasoning_effort": "none"})"); },
              fails_with("contradicts"));
}

TEST(Thinking, ATemplateThatRefusesTheEffortNoneIsNotGivenIt) {
  Thinker thinker(
      "{% if reasoning_effort == 'none' or reasoning_effort == 'no_think' %}{{ raise_exception('no') }}{% "
      "endif %}{{ enable_thinking }}");
  EXPECT_EQ(thinker.prompt(R"({"reasoning_effort": "none"})"), "HiFalse");
}

TEST(Thinking, AnEffortThatTheTemplateRefusesBecomesTheNearest) {
  Thinker thinker(
      "{{ raise_exception('Bad effort') if reasoning_effort|default('low') not in ['low', 'medium', 'xhigh'] "
      "}}"
      "{{ reasoning_effort }}");
  for (const auto& [asked, given] :
       {std::pair("minimal", "Hilow"), {"medium", "Himedium"}, {"high", "Hixhigh"}, {"max", "Hixhigh"}}) {
    EXPECT_EQ(thinker.prompt(to_text({{"reasoning_effort", asked}})), given);
    EXPECT_EQ(thinker.prompt(to_text({{"output_config", {{"effort", asked}}}}), kMessages), given);
    EXPECT_EQ(thinker.prompt(to_text({{"reasoning", {{"effort", asked}}}}), kResponses), given);
  }
  EXPECT_THAT([&] { thinker.prompt(R"({"reasoning_effort": "hihg"})"); }, fails_with("Bad effort"));
}

TEST(Thinking, ACompletionsBudgetCountsTheReasoningInItsPrompt) {
  Thinker thinker("<think>");
  const Json choices =
      thinker.scripted.api.complete(json(R"({"prompt": ["<think>", "<think>77", "<think></think>"],
      "thinking_token_budget": 3, "max_tokens": 14, "skip_special_tokens": false,
      "logit_bias": )" + to_text({{std::to_string(thinker.scripted.byte_token('7')), 100}}) +
                                         "}"))["choices"];
  EXPECT_THAT(choices[0]["text"].get<std::string>(), ::testing::StartsWith("777</think>7"));
  EXPECT_THAT(choices[1]["text"].get<std::string>(), ::testing::StartsWith("7</think>7"));
  EXPECT_EQ(choices[2]["text"], std::string(14, '7'));
}

TEST(Thinking, WithoutASwitchItIsClosedAtOnceOrRefused) {
  Thinker stubborn("<think>");
  for (const char* way : kWaysToTurnOff) {
    const Json message = stubborn.scripted.api.chat(stubborn.body(way))["choices"][0]["message"];
    EXPECT_EQ(message["reasoning"], nullptr) << way;
    EXPECT_NE(message["content"], "") << way;
  }
  Thinker unread("{% for m in messages if m.reasoning %}analysis: {{ m.reasoning }}{% endfor %}");
  EXPECT_THAT([&] { unread.choice(R"({"think": false})"); }, fails_with("\"think\" cannot be enforced"));
  EXPECT_THAT([&] { unread.choice(R"({"include_reasoning": false})"); }, fails_with("include_reasoning"));
  EXPECT_EQ(Thinker("").choice(R"({"thinking": {"type": "enabled", "budget_tokens": 5}})").constraint,
            nullptr);
}

TEST(Thinking, EndsAtTheBudgetAndTheAnswerFollows) {
  for (const auto& [open, close] : {std::pair("<think>", "</think>"), {"[THINK]", "[/THINK]"}}) {
    Thinker thinker(open);
    TinyApi& api = thinker.scripted.api;
    for (const char* way : {R"({"thinking": {"type": "enabled", "budget_tokens": 6}})",
                            R"({"thinking_token_budget": 6})", R"({"reasoning_budget_tokens": 6})"}) {
      for (const char* path : {kChat, kMessages, kResponses}) {
        const std::vector<Token> tokens = generate(api.model.engine(), thinker.choice(way, path)).tokens;
        EXPECT_THAT(thinker.text_of(std::span(tokens).subspan(6)), ::testing::StartsWith(close))
            << way << path;
      }
    }
    const Json shaped = thinker.body(R"({"thinking_token_budget": 6, "guided_choice": ["yes"], "n": 2})");
    const Json choices = api.chat(shaped)["choices"];
    EXPECT_EQ(choices[1]["message"]["content"], "yes");
    EXPECT_EQ(joined_choices(api.stream(kChat, shaped)), nlohmann::json(choices));

    const Json forced =
        thinker.body(R"({"thinking_token_budget": 6, "max_tokens": 200, "tool_choice": "required",
        "parallel_tool_calls": false, "tools": [{"type": "function", "function": {"name": "wait"}}]})");
    EXPECT_EQ(api.chat(forced)["choices"][0]["finish_reason"], "tool_calls");
  }
}

TEST(Thinking, OnlyTheTokensOfReasoningCountAndOnlyTheMarkerIsMasked) {
  Thinker thinker("{# [/THINK] #}");
  const auto after = [&](const std::vector<std::string>& pieces) {
    std::shared_ptr<const Constraint> constraint =
        thinker.choice(R"({"thinking_token_budget": 3})").constraint;
    for (const Token token : thinker.scripted.tokens(pieces)) constraint = constraint->after(token);
    return constraint;
  };
  EXPECT_TRUE(after({"No [THINK] at all, for long"})->allows_all());
  EXPECT_TRUE(after({"\n[THINK]", "1", "2"})->allows_all());
  EXPECT_FALSE(after({"\n[THINK]", "1", "2", "3"})->allows_all());
  EXPECT_EQ(after({"[THINK]", "1", "2", "3", "4"}), nullptr);
  EXPECT_TRUE(after({"[THINK]", "1", "[", "/"})->allowed().has(thinker.scripted.byte_token('T')));
  EXPECT_TRUE(after({"[THINK]", "1", "[/THINK]", "and so on"})->allows_all());
}

TEST(Thinking, DraftsDoNotPassTheBudget) {
  Thinker thinker("1111111111[THINK]");
  Engine drafting(open_checkpoint(fixture("models/qwen3")),
                  {.device = {.threads = 1},
                   .model = {.dtype = "float32"},
                   .speculation = fixed({Speculation::Method::ngram, 3, 2, 4})});
  for (int budget = 8; budget < 12; ++budget) {
    const Json fields = {{"thinking_token_budget", budget},
                         {"logit_bias", {{std::to_string(thinker.scripted.byte_token('1')), 100}}}};
    const std::string text = thinker.text_of(generate(drafting, thinker.choice(to_text(fields))).tokens);
    EXPECT_THAT(text, ::testing::StartsWith(std::string(budget, '1') + "[/THINK]111"));
  }
  EXPECT_GT(drafting.stats().speculation.num_accepted[2], 0);
}

}  // namespace
}  // namespace moraine::testing
