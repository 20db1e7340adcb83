#include "text/chat_template.h"

#include <gtest/gtest.h>

#include <functional>
#include <thread>

#include "base/json.h"
#include "support/errors.h"
#include "support/paths.h"
#include "text/jinja/template.h"
#include "text/output_parser.h"

namespace moraine {
namespace {

using testing::fails_with;
using testing::TempDir;

// The moment that the fixtures were made for, in any time zone.
std::time_t fixed_now() {
  std::tm local{
      .tm_sec = 9, .tm_min = 5, .tm_hour = 14, .tm_mday = 7, .tm_mon = 2, .tm_year = 125, .tm_isdst = -1};
  return std::mktime(&local);
}

Json json(std::string_view text) { return parse_json(text, "the test's input"); }

std::string repeated(std::string_view text, int count) {
  std::string out;
  for (int i = 0; i < count; ++i) out += text;
  return out;
}

// The text, or null for an Error, as the fixtures have it.
Json outcome_of(const std::function<Json()>& render) {
  try {
    return render();
  } catch (const Error&) {
    return nullptr;
  }
}

// The language

std::string run(std::string_view source, const Json& variables = Json::object(),
                int64_t max_steps = jinja::kMaxSteps) {
  return jinja::Template(source).render(variables, fixed_now(), max_steps);
}

auto running(const std::string& source, int64_t max_steps = jinja::kMaxSteps) {
  return [=] { run(source, Json::object(), max_steps); };
}

TEST(Jinja, EqualsTransformersOnTheCorpus) {
  const Json corpus = read_json(testing::fixture("templates/corpus.json"));
  ASSERT_GT(corpus["outputs"].size(), 150);
  for (const auto& entry : corpus["outputs"].items()) {
    const Json output = outcome_of([&] { return run(entry.key(), corpus["variables"]); });
    EXPECT_EQ(to_text(output), to_text(entry.value())) << entry.key();
  }
}

TEST(Jinja, CutShortATemplateRendersOrIsAnError) {
  const Json corpus = read_json(testing::fixture("templates/corpus.json"));
  for (const auto& entry : corpus["outputs"].items()) {
    for (size_t size = 0; size < entry.key().size(); size += 3) {
      EXPECT_NO_THROW(outcome_of([&] { return run(entry.key().substr(0, size), corpus["variables"]); }));
    }
  }
}

TEST(Jinja, AnErrorNamesItsCauseAndLine) {
  EXPECT_THAT(running("a\n{% include 'b' %}"), fails_with("line 2", "'include'", "not supported"));
  EXPECT_THAT(running("{#\n#}\n{{ 'a'\n | urlize }}"), fails_with("line 4", "'urlize'", "not supported"));
  EXPECT_THAT(running("{{ 1 is prime }}"), fails_with("line 1", "'prime'"));
  EXPECT_THAT(running("{% for x in y %}\n"), fails_with("'endfor'", "the end of the template"));
  EXPECT_THAT(running("\n\n{{ a.b }}"), fails_with("line 3", "'a' is undefined"));
  EXPECT_THAT(running("{% macro f() %}\n{{ 'a' + none }}{% endmacro %}\n{{ f() }}"),
              fails_with("line 2", "'str' and 'NoneType'"));
  EXPECT_THAT(running("{{ [].append(1) }}"), fails_with("'append'", "unsafe"));
  EXPECT_THAT(running("{{ 2 ** 200 }}"), fails_with("integers above"));
  EXPECT_THAT(running("\xFF"), fails_with("UTF-8"));
}

TEST(JinjaLimits, SourceSizeAndNesting) {
  EXPECT_THAT(running(std::string(jinja::kMaxSourceBytes + 1, 'a')), fails_with("longer than 1 MiB"));
  for (const char* opener : {"(", "[", "-", "not ", "f(", "{1:", "1 if 1 else "}) {
    EXPECT_THAT(running("{{ " + repeated(opener, 5000)), fails_with("nests deeper")) << opener;
  }
  EXPECT_THAT(running(repeated("{% if 1 %}", 5000)), fails_with("nests deeper"));
  EXPECT_THAT(running("{% set " + repeated("(", 5000)), fails_with("nests deeper"));
  for (const char* link : {" + a", ".a", "|trim", "()", " or a", " if a"}) {
    EXPECT_THAT(running("{{ a" + repeated(link, 5000) + " }}"), fails_with("chains more than")) << link;
  }
  EXPECT_EQ(run("{{ 0" + repeated(" + 1", 400) + " }}"), "400");
}

// Applies `step` to ns.x, which starts as `first`, many times over.
std::string iterated(std::string_view first, std::string_view step, int count, std::string_view after = "") {
  return fmt::format(
      "{{% set ns = namespace(x={}) %}}{{% for i in range({}) %}}{{% set ns.x = {} %}}{{% endfor %}}{}",
      first, count, step, after);
}

TEST(JinjaLimits, Recursion) {
  const auto too_deep = fails_with("recursion goes deeper");
  EXPECT_THAT(running("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), too_deep);
  EXPECT_THAT(running("{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}"), too_deep);
  EXPECT_THAT(running("{% set ns = namespace() %}{% set ns.me = ns %}{{ ns }}"), too_deep);
  EXPECT_THAT(running("{{ 'a'|map(*['map'] * 3000) }}"), too_deep);
  EXPECT_THAT(running(iterated("0", "[ns.x]", 1000)), fails_with("nests deeper"));
  EXPECT_THAT(running(iterated("0", "{'a': ns.x}", 1000)), fails_with("nests deeper"));
  EXPECT_EQ(run(iterated("0", "namespace(x=ns.x)", 100'000, "freed")), "freed");
}

TEST(JinjaLimits, Sizes) {
  const auto too_long = fails_with("longer than 64 MiB");
  EXPECT_THAT(running("{{ 'ab' * 10 ** 30 }}"), too_long);
  EXPECT_THAT(running("{{ 'a'.center(10 ** 9) }}"), too_long);
  EXPECT_THAT(running("{{ '%999999999999999999999d' % 1 }}{{ 'a' }}"), too_long);
  EXPECT_THAT(running("{{ [1]|tojson(indent=10 ** 9) }}"), too_long);
  EXPECT_THAT(running(iterated("'a'", "ns.x + ns.x", 99)), too_long);
  EXPECT_THAT(running("{% set s = 'a' * 10 ** 6 %}{% for i in range(99) %}{{ s }}{% endfor %}"), too_long);
  EXPECT_THAT(running("{{ [1] * 10 ** 30 }}"), fails_with("items"));
  EXPECT_THAT(running("{{ ('a' * 10 ** 7)|list }}"), fails_with("items"));
  EXPECT_THAT(running(iterated("[1]", "ns.x + ns.x", 99)), fails_with("items"));
}

TEST(JinjaLimits, MemoryCountsOnlyWhileItIsHeld) {
  const jinja::Budget budget(jinja::kMaxSteps);
  const auto reserve_half = [] { const jinja::Reservation half(jinja::kMaxLiveBytes / 2 + 1); };
  reserve_half();
  const jinja::Reservation held(jinja::kMaxLiveBytes / 2);
  EXPECT_THAT(reserve_half, fails_with("512 MiB of memory"));
}

TEST(JinjaLimits, Steps) {
  constexpr int64_t kSteps = 200'000;
  const auto too_slow = fails_with("more than 200000 steps");
  EXPECT_THAT(
      running("{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", kSteps),
      too_slow);
  EXPECT_THAT(running("{{ 1 ** (10 ** 18) }}", kSteps), too_slow);
  EXPECT_THAT(running("{% set s = 'a' * 99999 %}{% for i in range(999) if 'b' in s %}{% endfor %}", kSteps),
              too_slow);
  // Small in memory, since its halves are shared, but 2**99 items long.
  for (const char* use : {"{{ ns.x == ns.x }}", "{{ ns.x }}", "{{ ns.x|tojson }}"}) {
    EXPECT_THAT(running(iterated("0", "[ns.x, ns.x]", 99, use), kSteps), too_slow) << use;
  }
}

TEST(JinjaLimits, GrowingAStringTakesLinearSteps) {
  EXPECT_EQ(run(iterated("''", "ns.x + 'a' * 100", 10'000, "{{ ns.x|length }}"), Json::object(), 1'000'000),
            "1000000");
}

// Loading

constexpr std::string_view kHello = R"([{"role": "user", "content": "Hi"}])";
constexpr std::string_view kTools = R"([{"type": "function", "function": {"name": "f"}}])";

std::string greet(const TempDir& model, const std::filesystem::path& template_file = {}) {
  return ChatTemplate(model.path(), template_file).render_verbatim({.messages = json(kHello)});
}

TEST(ChatTemplateFiles, EachPlaceOverridesTheOneBefore) {
  const TempDir model;
  model.write("config.json", R"({"model_type": "deepseek_v32"})");
  EXPECT_THAT(greet(model), ::testing::HasSubstr("<｜User｜>Hi"));
  model.write("processor_config.json", R"({"chat_template": "processor"})");
  EXPECT_EQ(greet(model), "processor");
  model.write("tokenizer_config.json", R"({"chat_template": "config", "bos_token": "<s>"})");
  EXPECT_EQ(greet(model), "config");
  model.write("chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(greet(model), "json");
  model.write("chat_template.jinja", "\xEF\xBB\xBFjinja\r\nfile\r\n");
  EXPECT_EQ(greet(model), "jinja\nfile");
  EXPECT_EQ(greet(model, model.write("mine.jinja", "{{ bos_token }}flag")), "<s>flag");
}

TEST(ChatTemplateFiles, ToolsChooseTheToolUseTemplate) {
  const TempDir listed;
  listed.write("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": "{% broken"},
      {"name": "tool_use", "template": "tools"}, {"name": "default", "template": "usual"}]})");
  const TempDir in_files;
  in_files.write("chat_template.jinja", "usual");
  in_files.write("additional_chat_templates/tool_use.jinja", "tools");
  const Json tools = json(kTools);
  for (const TempDir* model : {&listed, &in_files}) {
    EXPECT_EQ(greet(*model), "usual");
    EXPECT_EQ(ChatTemplate(model->path()).render_verbatim({.messages = json(kHello), .tools = &tools}),
              "tools");
  }
}

TEST(ChatTemplateFiles, SpecialTokensAreVariables) {
  const TempDir model;
  model.write("chat_template.jinja",
              "{{ bos_token }}|{{ eos_token }}|{{ pad_token }}|{{ image_token }}|{{ add_bos_token }}");
  model.write("special_tokens_map.json", R"({"eos_token": {"content": "<old>"}})");
  const std::string settings =
      R"("bos_token": {"__type": "AddedToken", "content": "<s>"}, "eos_token": "</s>",
      "pad_token": null, "add_bos_token": true, "extra_special_tokens": {"image_token": "<i>"}})";
  model.write("tokenizer_config.json", "{" + settings);
  EXPECT_EQ(greet(model), "<s>|<old>||<i>|");
  model.write("tokenizer_config.json", R"({"added_tokens_decoder": {}, )" + settings);
  EXPECT_EQ(greet(model), "<s>|</s>||<i>|");
  const Json variables = json(R"({"bos_token": "mine"})");
  EXPECT_EQ(ChatTemplate(model.path()).render_verbatim({.messages = json(kHello), .variables = &variables}),
            "mine|</s>||<i>|");
}

TEST(ChatTemplateFiles, AMissingOrBrokenTemplateFailsOnlyAChat) {
  const TempDir model;
  const ChatTemplate missing(model.path());
  EXPECT_THAT([&] { missing.render({.messages = json(kHello)}); },
              fails_with("no chat template", "--chat-template"));
  const auto file = model.write("chat_template.jinja", "\n{% if %}");
  const ChatTemplate broken(model.path());
  EXPECT_THAT([&] { broken.render({.messages = json(kHello)}); }, fails_with("line 2", "--chat-template"));
  EXPECT_THAT([&] { const ChatTemplate named(model.path(), file); }, fails_with(file.string(), "line 2"));
  EXPECT_THAT([&] { const ChatTemplate named(model.path(), "absent.jinja"); }, fails_with("absent.jinja"));
}

// Dialects

ChatTemplate each_message(std::string_view body) {
  const TempDir model;
  model.write("chat_template.jinja", fmt::format("{{% for m in messages %}}{}{{% endfor %}}", body));
  return ChatTemplate(model.path());
}

std::string prompt(const ChatTemplate& chat_template, std::string_view messages) {
  return chat_template.render({.messages = json(messages)});
}

std::string calling(std::string_view content, std::string_view arguments) {
  return fmt::format(
      R"([{{"role": "assistant", "content": {}, "tool_calls": [{{"function": {{"name": "f", "arguments": {}}}}}]}}])",
      content, arguments);
}

TEST(ChatDialect, ContentTakesTheFormThatTheTemplateReads) {
  constexpr std::string_view kMixed = R"([{"role": "user", "content": "a"}, {"role": "assistant"},
      {"role": "user", "content": [{"type": "text", "text": "b"}, {"type": "text", "text": "c"}]}])";
  EXPECT_EQ(prompt(each_message("<{{ m.content }}>"), kMixed), "<a><><b\nc>");
  EXPECT_EQ(prompt(each_message("<{{ m.content|join('+', 'text') }}>"), kMixed), "<a><><b+c>");
  EXPECT_EQ(prompt(each_message("<{{ m.content[0].text }}>"), kMixed), "<a><><b\nc>");
}

TEST(ChatDialect, ArgumentsTakeTheFormThatTheTemplateReads) {
  const auto printing = [](std::string_view arguments) {
    return each_message(
        fmt::format("{{{{ m.content }}}}{{% for c in m.tool_calls %}}{{{{ {} }}}}{{% endfor %}}", arguments));
  };
  const ChatTemplate of_objects = printing("c.function.arguments|tojson");
  EXPECT_EQ(prompt(of_objects, calling("null", R"("{\"a\":1}")")), R"({"a": 1})");
  EXPECT_EQ(prompt(of_objects, calling("null", R"("")")), "{}");
  EXPECT_EQ(prompt(of_objects, calling("null", R"("{a:")")), R"({"INVALID_JSON": "{a:"})");
  EXPECT_EQ(prompt(of_objects, calling("null", R"("[1]")")), R"({"INVALID_JSON": "[1]"})");
  const ChatTemplate of_strings = printing("c.function.arguments");
  EXPECT_EQ(prompt(of_strings, calling("null", R"({"a":"é"})")), R"({"a": "é"})");
  EXPECT_EQ(prompt(of_strings, calling("null", R"("{\"a\":1}")")), R"({"a":1})");
}

TEST(ChatDialect, TextThatWouldHideItsCallsBecomesAMessage) {
  const ChatTemplate either = each_message(
      "<{{ m.content if m.content is not none else m.tool_calls|map(attribute='function.arguments')|join "
      "}}>");
  EXPECT_EQ(prompt(either, calling(R"("Wait.")", "{}")), "<Wait.><{}>");
  EXPECT_EQ(prompt(either, calling(R"("")", "{}")), "<{}>");
}

TEST(ChatDialect, CallsGoIntoTheContentWhereTheFamilyWritesThemThere) {
  EXPECT_EQ(prompt(each_message("{# <|tool_call|> #}{{ m.content }}"), calling(R"("So.")", R"("{\"a\":1}")")),
            R"(So.<|tool_call|>[{"name": "f", "arguments": {"a": 1}}])");
}

TEST(ChatDialect, AStrictTemplateGetsShortIdsAndOneCallAtATime) {
  const ChatTemplate strict = each_message(
      "{% set id = m.tool_calls[0].id if m.tool_calls else m.tool_call_id or '.' * 9 %}"
      "{{ raise_exception('No!') if id|length != 9 or m.tool_calls|length > 1 }}"
      "{{ id }}{{ m.content }}{{ m.tool_calls[0].function|tojson if m.tool_calls }}\n");
  const std::string text = prompt(strict, R"([
      {"role": "assistant", "tool_calls": [{"id": "long_call_id", "function": {"name": "f"}},
                                           {"id": "123456789", "function": {"name": "g"}}]},
      {"role": "tool", "tool_call_id": "long_call_id", "content": "F"},
      {"role": "tool", "tool_call_id": "123456789", "content": "G"}])");
  EXPECT_EQ(text, fmt::format("{0}{{\"name\": \"f\", \"arguments\": {{}}}}\n{0}F\n"
                              "{1}{{\"name\": \"g\", \"arguments\": {{}}}}\n{1}G\n",
                              text.substr(0, 9), "123456789"));
}

TEST(ChatDialect, ReasoningArrivesUnderAnyName) {
  for (const char* read : {"{{ m.content }}{{ m.reasoning }}", "{{ m.content }}{{ m.reasoning_content }}",
                           "{{ m.content }}{{ m.thinking }}"}) {
    EXPECT_EQ(prompt(each_message(read), R"([{"role": "assistant", "reasoning": "a"},
                                             {"role": "assistant", "reasoning_content": "b", "reasoning": null}])"),
              "ab");
  }
}

TEST(ChatDialect, WhatWouldBeLeftOutIsAnError) {
  const ChatTemplate narrow = each_message("{{ m.content if m.role in ['user', 'assistant', 'critic'] }}");
  EXPECT_EQ(prompt(narrow, R"([{"role": "critic", "content": "a"}])"), "a");
  EXPECT_THAT([&] { prompt(narrow, R"([{"role": "judge", "content": "a"}])"); },
              fails_with("leave messages", "judge"));
  const Json tools = json(kTools);
  EXPECT_THAT([&] { narrow.render({.messages = json(kHello), .tools = &tools}); },
              fails_with("leave the tools out"));
  EXPECT_EQ(narrow.render({.messages = json(kHello), .tools = &tools, .needs_tools = false}),
            prompt(narrow, kHello));
  const Json no_tools = Json::array();
  EXPECT_EQ(narrow.render({.messages = json(kHello), .tools = &no_tools}), "Hi");
}

TEST(ChatDialect, ATemplateOfTwoAlternatingRolesGetsAllInThose) {
  const ChatTemplate strict = each_message(
      "{{ raise_exception('No!') if m.role != ['user', 'assistant'][loop.index0 % 2] }}<{{ m.content }}>");
  EXPECT_EQ(prompt(strict, R"([{"role": "system", "content": "a"}, {"role": "user", "content": "b"},
      {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f"}}]},
      {"role": "tool", "tool_call_id": "1", "content": "c"}, {"role": "user", "content": "d"}])"),
            "<a\n\nb><{\"name\": \"f\", \"parameters\": {}}><A tool returned:\nc\n\nd>");
  EXPECT_EQ(prompt(strict, R"([{"role": "assistant", "content": "a"}])"), "<><a>");
}

TEST(ChatDialect, ARefusalComesInTheTemplatesWords) {
  const ChatTemplate strict =
      each_message("{{ raise_exception('No judge!') if m.role == 'judge' else m.content }}");
  EXPECT_THAT([&] { prompt(strict, R"([{"role": "judge", "content": "a"}])"); }, fails_with("No judge!"));
}

TEST(ChatDialect, MalformedInputIsAnError) {
  const ChatTemplate echo = each_message("{{ m.content }}{{ m.tool_calls|default([])|tojson }}");
  const std::pair<const char*, const char*> cases[] = {
      {"[]", "at least one message"},
      {"{}", "at least one message"},
      {R"([{"role": "user"}, 7])", "messages[1]: a message must be an object with a role"},
      {R"([{"role": 7}])", "with a role"},
      {R"([{"role": "user", "content": 7}])", "content must be"},
      {R"([{"role": "user", "content": [{"type": "image_url"}]}])", "only text is supported"},
      {R"([{"role": "assistant", "tool_calls": "f"}])", "tool_calls must be a list"},
      {R"([{"role": "assistant", "tool_calls": [7]}])", "a function with a name"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { prompt(echo, bad.first); }, fails_with(bad.second)) << bad.first;
  }

  const Json messages = json(kHello);
  const Json variables = json(R"({"messages": []})");
  EXPECT_THAT([&] { echo.render({.messages = messages, .variables = &variables}); },
              fails_with("chat_template_kwargs"));
  EXPECT_THAT([&] { echo.render({.messages = messages, .continue_final_message = true}); },
              fails_with("add_generation_prompt"));
}

TEST(ChatTemplate, ContinuesTheFinalMessage) {
  const Json messages = json(R"([{"role": "assistant", "content": "So "}])");
  const Chat chat{.messages = messages, .add_generation_prompt = false, .continue_final_message = true};
  EXPECT_EQ(each_message("<{{ m.content }}>").render(chat), "<So ");
  EXPECT_EQ(each_message("<{{ m.content|trim }}>").render(chat), "<So");
  EXPECT_EQ(each_message("<{{ m.content[0].text }}>").render(chat), "<So ");
  EXPECT_THAT([&] { each_message("<{{ m.content[:9] }}>").render(chat); }, fails_with("leaves out some"));
}

TEST(ChatTemplate, RendersFromManyThreadsAtOnce) {
  const ChatTemplate shared = each_message("{% set start = '<' + '|' %}{{ start + m.content + '|>' }}");
  std::vector<std::jthread> threads;
  for (const char* word : {"a", "bb", "ccc", "dddd"}) {
    threads.emplace_back([&shared, word] {
      const Json messages = json(fmt::format(R"([{{"role": "user", "content": "{}"}}])", word));
      for (int i = 0; i < 500; ++i) {
        ASSERT_EQ(shared.render({.messages = messages}), fmt::format("<|{}|>", word));
      }
    });
  }
}

// Real templates

uint32_t fnv1a(std::string_view text) {
  uint32_t state = 0x811C9DC5;
  for (const char byte : text) state = (state ^ static_cast<uint8_t>(byte)) * 0x01000193;
  return state;
}

// For the templates whose names start so, a chat must give transformers' prompt for another, or with a null
// an Error. The first row that matches counts. All other chats must give transformers' prompt for themselves.
struct Rewrite {
  std::vector<std::string_view> chats;
  std::vector<std::string_view> templates;
  const char* served_as;
};

// The template itself would lose or refuse these calls. Tests of their own follow.
constexpr const char* kNoEquivalent = "";

const char* served_as(const std::string& chat, std::string_view template_name) {
  const std::vector<std::string_view> calls = {
      "args object",    "args string", "content null",      "content null, args string",
      "content absent", "reasoning",   "reasoning_content", "thinking key"};
  const Rewrite rewrites[] = {
      {{"tools", "tools, no system", "awkward tools", "whole exchange", "two calls",
        "reasoning in two turns"},
       {"DeepSeek"},
       nullptr},
      {{"whole exchange", "two calls", "reasoning in two turns"},
       {"granite", "Kimi-K2-Thinking"},
       kNoEquivalent},
      {calls, {"granite", "Kimi-K2-Thinking"}, kNoEquivalent},
      {{"awkward tools"}, {"ByteDance"}, kNoEquivalent},
      {{"two calls"}, {"Llama", "openai"}, kNoEquivalent},
      {calls, {"DeepSeek"}, "content null, args string"},
      {{"reasoning", "reasoning_content", "thinking key"}, {""}, "reasoning_content"},
      {calls, {""}, "args object"},
      {{"empty tool_calls", "null fields", "parts in every role"}, {""}, "plain"},
      {{"content parts"},
       {"GLM", "Kimi", "MiniMax", "google", "Qwen3-VL", "Qwen3.5", "Qwen3.6"},
       "content parts"},
      {{"content parts"}, {""}, "joined parts"},
      {{"developer"},
       {"Kimi", "Llama", "Qwen3-Coder", "granite", "ByteDance", "deepseek-ai-DeepSeek-V4", "google"},
       "developer"},
      {{"developer"}, {""}, "plain"},
      {{"late system"}, {"Mistral", "MiniMax", "openai", "Qwen3-VL", "Qwen3.5", "Qwen3.6"}, "plain"},
      {{"two systems"},
       {"DeepSeek-R1-Distill", "Mistral", "MiniMax", "openai", "Qwen3-VL", "Qwen3.5", "Qwen3.6"},
       "joined systems"},
  };
  const auto names_it = [&](std::string_view prefix) { return template_name.starts_with(prefix); };
  for (const Rewrite& rewrite : rewrites) {
    if (std::ranges::count(rewrite.chats, chat) > 0 && std::ranges::any_of(rewrite.templates, names_it)) {
      return rewrite.served_as;
    }
  }
  return chat.c_str();
}

class SampleTemplates : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!exists(folder_)) GTEST_SKIP() << "the sample templates are not at " << folder_;
    model_.write("tokenizer_config.json", to_text(recorded_["special_tokens"]));
    ASSERT_EQ(recorded_["hashes"].size(), 17);
  }

  ChatTemplate load(const std::string& name) const {
    const char* folder = hashes().contains(name) ? "templates" : "current";
    return ChatTemplate(model_.path(), folder_ / folder / (name + ".jinja"));
  }

  Chat chat(const std::string& name) const {
    const Json& options = recorded_["chats"][name];
    return {.messages = options["messages"],
            .tools = options.contains("tools") ? &options["tools"] : nullptr,
            .variables = options.contains("variables") ? &options["variables"] : nullptr,
            .add_generation_prompt = options["add_generation_prompt"] == true,
            .continue_final_message = options.contains("continue_final_message"),
            .now = fixed_now()};
  }

  const Json& hashes() const { return recorded_["hashes"]; }

  // With those of the newer families.
  Json all_hashes() const {
    Json all = hashes();
    all.update(recorded_["current"]);
    return all;
  }

 private:
  const std::filesystem::path folder_ = testing::shared("samples");
  const Json recorded_ = read_json(testing::fixture("templates/samples.json"));
  const TempDir model_;
};

TEST_F(SampleTemplates, VerbatimEqualsTransformers) {
  const Json samples = all_hashes();
  for (const auto& sample : samples.items()) {
    const ChatTemplate loaded = load(sample.key());
    for (const auto& expected : sample.value().items()) {
      EXPECT_EQ(outcome_of([&] { return fnv1a(loaded.render_verbatim(chat(expected.key()))); }),
                expected.value())
          << sample.key() << ": " << expected.key();
    }
  }
}

TEST_F(SampleTemplates, EachGetsTheFormThatItWants) {
  const Json samples = all_hashes();
  for (const auto& sample : samples.items()) {
    const ChatTemplate loaded = load(sample.key());
    for (const auto& given : sample.value().items()) {
      const char* equivalent = served_as(given.key(), sample.key());
      if (equivalent == kNoEquivalent) continue;
      EXPECT_EQ(outcome_of([&] { return fnv1a(loaded.render(chat(given.key()))); }),
                equivalent == nullptr ? Json() : sample.value().at(equivalent))
          << sample.key() << ": " << given.key();
    }
  }
}

TEST_F(SampleTemplates, GptOssTakesWhatItsTemplateAloneRefuses) {
  const Json messages = json(R"([{"role": "user", "content": "Hi"},
      {"role": "assistant", "reasoning": "Ask.", "content": "Wait.", "tool_calls": [
          {"id": "1", "function": {"name": "f", "arguments": "{}"}}, {"id": "2", "function": {"name": "g"}}]},
      {"role": "tool", "tool_call_id": "2", "content": "G"}, {"role": "tool", "tool_call_id": "1", "content": "F"}])");
  const Json undescribed = json(kTools);
  EXPECT_THAT(load("openai-gpt-oss-120b").render({.messages = messages, .tools = &undescribed}),
              testing::says("type f = ", "analysis<|message|>Ask.\n\nWait.<|end|>",
                            R"(functions.f to=assistant<|channel|>commentary<|message|>"F")",
                            R"(functions.g to=assistant<|channel|>commentary<|message|>"G")"));
}

ChatTemplate built_in(std::string_view config) {
  const TempDir model;
  model.write("config.json", config);
  return ChatTemplate(model.path());
}

// It leaves tags in the content alone, as Qwen3.8's does, and has that one's efforts.
TEST_F(SampleTemplates, Qwen4WithoutATemplateGetsThePromptsOfQwen36) {
  const ChatTemplate own = built_in(R"({"model_type": "qwen4_moe"})");
  const ChatTemplate published = load("Qwen3.6");
  for (const auto& [name, hash] : hashes()["Qwen3.6"].items()) {
    if (name == "think tags" || name == "effort") continue;
    EXPECT_EQ(own.render(chat(name)), published.render(chat(name))) << name;
  }
  EXPECT_THAT(own.render(chat("effort")),
              ::testing::StartsWith("<|im_start|>system\nReasoning effort is set to xhigh."));
  const Json shown =
      json(R"([{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "?"}]}])");
  EXPECT_EQ(own.render({.messages = shown}), published.render({.messages = shown}));
}

TEST(BuiltInTemplates, GiveThePromptsOfDeepSeeksEncoders) {
  const Json recorded = read_json(testing::fixture("templates/encoders.json"));
  for (const char* family : {"deepseek_v32", "deepseek_v4"}) {
    const ChatTemplate loaded = built_in(to_text({{"model_type", family}}));
    EXPECT_EQ(loaded.formats(nullptr).output.reasoning, reasoning_format_named("deepseek_v4"));
    ASSERT_GT(recorded[family].size(), 20);
    for (const auto& [name, hash] : recorded[family].items()) {
      const Json& given = recorded["chats"][name];
      const std::string text = loaded.render({.messages = given["messages"],
                                              .tools = given.contains("tools") ? &given["tools"] : nullptr,
                                              .variables = &given["variables"]});
      EXPECT_EQ(fnv1a(text), hash.get<uint32_t>()) << family << ", " << name << ": " << text;
    }
  }
}

TEST(BuiltInTemplates, PutInstructionsFirstAndResultsInTheOrderOfTheCalls) {
  constexpr std::string_view kMessages = R"([{"role": "developer", "content": "word1"},
      {"role": "user", "content": "word3"}, {"role": "system", "content": "word2"},
      {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "word4"}},
                                           {"id": "b", "function": {"name": "word5"}}]},
      {"role": "tool", "tool_call_id": "b", "content": "word7"}, {"role": "tool", "content": "word8"},
      {"role": "tool", "tool_call_id": "a", "content": [{"type": "text", "text": "word6"}]}])";
  for (const char* config : {R"({"architectures": ["DeepseekV32ForCausalLM"]})",
                             R"({"model_type": "deepseek_v4"})", R"({"model_type": "qwen4_exp_text"})"}) {
    const std::string text = prompt(built_in(config), kMessages);
    std::string order;
    for (size_t at = 0; (at = text.find("word", at)) != std::string::npos;) order += text[at += 4];
    EXPECT_EQ(order, "12345678") << config;
  }
  EXPECT_THAT([] { prompt(built_in(R"({"model_type": "deepseek_v41"})"), kHello); },
              fails_with("no chat template"));
}

TEST(ChatTemplate, ThatReadsKimisTypescriptGetsIt) {
  const ChatTemplate kimi = each_message("{{ tools_ts_str or tools|tojson }}{{ m.content }}");
  const auto shown = [&](std::string_view parameters) {
    Json tools = json(R"([{"type": "function", "function": {"name": "f", "description": "One.\n\nTwo."}}])");
    tools[0]["function"]["parameters"] = json(parameters);
    return kimi.render({.messages = json(kHello), .tools = &tools});
  };
  EXPECT_EQ(shown(R"({"type": "object", "required": ["z"], "additionalProperties": false,
      "$defs": {"Box": {"type": "object", "description": "A box.", "properties": {"w": {"type": ["integer", "null"]}}}},
      "properties": {"z": {"type": "integer", "description": "Last.", "minimum": 1, "maximum": 2.5},
                     "b": {"type": "array", "items": {"type": "string", "maxLength": 3}, "default": ["é"]},
                     "a": {"anyOf": [{"$ref": "#/$defs/Box"}, {"enum": ["x", 1, null]}], "default": true}}})"),
            R"(# Tools

## functions
namespace functions {
// A box.
interface Box {
  w?: number | null
}
// One.

// Two.
type f = (_: {
  // Last.
  // maximum: 2.5, minimum: 1
  z: number,
  // Default: True
  a?: Box | "x" | 1 | None,
  // Default: ["é"]
  b?: Array<
    // maxLength: 3
    string
  >,
  [k: string]: never
}) => any;
}
Hi)");
  EXPECT_THAT(shown(R"({"properties": {"a": {"oneOf": []}}})"),
              ::testing::StartsWith(R"([{"type": "function")"));
}

TEST_F(SampleTemplates, NothingOfAnAgentsTurnIsLost) {
  const Json messages = json(R"([
      {"role": "developer", "content": [{"type": "text", "text": "word1"}]}, {"role": "user", "content": "word2"},
      {"role": "assistant", "content": null, "tool_calls": [
          {"id": "call_1", "type": "function", "function": {"name": "word3", "arguments": "{\"a\": \"word4\"}"}},
          {"id": "call_2", "type": "function", "function": {"name": "word5", "arguments": "{\"a\": \"word6\"}"}}]},
      {"role": "tool", "tool_call_id": "call_2", "content": "word7"},
      {"role": "tool", "tool_call_id": "call_1", "content": [{"type": "text", "text": "word8"}]}])");
  for (const auto& sample : hashes().items()) {
    const std::string text = load(sample.key()).render({.messages = messages});
    std::string order;
    for (size_t at = 0; (at = text.find("word", at)) != std::string::npos;) order += text[at += 4];
    // Llama's results have no ids, so each has to follow its call.
    EXPECT_EQ(order, sample.key().starts_with("Llama") ? "12348567" : "12345678") << sample.key();
  }
}

// A template writes earlier calls as its model writes new ones, which makes it an oracle for the parser.
TEST_F(SampleTemplates, TheDetectedParserReadsTheTemplatesOwnCalls) {
  const Chat two_calls = chat("two calls");
  const Json question = Json::array({two_calls.messages[0]});
  const Json& function = two_calls.messages[1]["tool_calls"][0]["function"];
  for (const auto& sample : hashes().items()) {
    const ChatTemplate loaded = load(sample.key());
    const auto render = [&](const Json& messages) {
      return loaded.render({.messages = messages, .tools = two_calls.tools, .needs_tools = false});
    };
    const std::string before = render(question);
    const std::string after = render(two_calls.messages);
    size_t begin = std::ranges::mismatch(before, after).in1 - before.begin();
    if (after[begin - 1] == '<') --begin;

    const OutputFormat format = loaded.formats(two_calls.tools).output;
    OutputParser parser({format, output_start(format.reasoning, after.substr(0, begin), ""),
                         DeclaredTools(*two_calls.tools)});
    MessageParts calls = parser.push(after.substr(begin));
    std::erase_if(calls, [](const MessagePart& part) { return !part.begins_call(); });
    EXPECT_EQ(calls.size(), 2) << sample.key();
    for (const MessagePart& call : calls) {
      EXPECT_EQ(call.name, function["name"].get<std::string>()) << sample.key();
      EXPECT_EQ(json(call.text), function["arguments"]) << sample.key();
    }
  }
}

TEST_F(SampleTemplates, ThePromptSaysWhetherReasoningHasBegun) {
  std::string reasoners;
  for (const auto& sample : hashes().items()) {
    const ChatTemplate loaded = load(sample.key());
    const ReasoningFormat* format = loaded.formats(nullptr).output.reasoning;
    if (format == nullptr) continue;
    const auto begins = [&](const char* name) {
      return output_start(format, loaded.render(chat(name)), "") == OutputStart::in_reasoning;
    };
    reasoners += fmt::format("{} {:d}{:d}, ", sample.key(), begins("one message"), begins("no thinking"));
  }
  for (const char* expected :
       {"DeepSeek-R1 11", "DeepSeek-V3.1 00", "GLM-4.5 00", "Qwen3 00", "Qwen3.5 10"}) {
    EXPECT_THAT(reasoners, ::testing::HasSubstr(expected));
  }
  EXPECT_THAT(reasoners, ::testing::Not(::testing::ContainsRegex("Llama|2507|Coder")));
}

TEST_F(SampleTemplates, ALongConversationIsWithinTheLimits) {
  Json messages = Json::array();
  for (int i = 0; i <= 10'000; ++i) {
    messages.push_back({{"role", i % 2 == 0 ? "user" : "assistant"}, {"content", std::string(200, 'a')}});
  }
  for (const auto& sample : hashes().items()) {
    EXPECT_GT(load(sample.key()).render({.messages = messages}).size(), 2'000'000) << sample.key();
  }
}

}  // namespace
}  // namespace moraine
