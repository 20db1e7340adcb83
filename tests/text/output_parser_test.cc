#include "text/output_parser.h"

#include <gmock/gmock.h>

#include <random>

#include "base/json.h"
#include "base/utf8.h"
#include "support/errors.h"
#include "support/paths.h"

namespace moraine {
namespace {

OutputRules rules_of(std::string_view tool_format, OutputStart start = OutputStart::new_message) {
  static const DeclaredTools tools(parse_json(R"([
      {"type": "function", "function": {"name": "now"}},
      {"type": "function", "function": {"name": "f", "parameters": {
          "$defs": {"Box": {"type": "object"}, "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}, {"type": "string"}]}},
          "properties": {
              "s": {"type": "string"}, "n": {"type": "integer"}, "flag": {"type": "boolean"},
              "count": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
              "code": {"type": ["string", "null"]},
              "list": {"oneOf": [{"type": "array"}, {"type": "null"}]},
              "box": {"$ref": "#/$defs/Box"}, "loop": {"$ref": "#/$defs/Loop"}, "lost": {"$ref": "#/no/~"},
              "level": {"enum": ["1", "2"]}, "either": {"type": ["string", "number"]}}}}}])",
                                              "the tools"));
  return {{tool_format_named(tool_format), reasoning_format_named("qwen3")}, start, tools};
}

// Such as `~thought|text|f{"n": 1}`, with a `!` at the end if there are calls and all are whole.
std::string read_in_pieces(const OutputRules& rules, std::string_view text, const std::vector<size_t>& cuts,
                           bool cut_short = false) {
  OutputParser parser(rules);
  MessageParts parts;
  const auto keep = [&](MessageParts more) {
    for (MessagePart& part : more) append_part(parts, std::move(part));
  };
  size_t begin = 0;
  for (const size_t end : cuts) {
    keep(parser.push(text.substr(begin, end - begin)));
    begin = end;
  }
  keep(parser.push(text.substr(begin)));
  keep(parser.finish(cut_short));

  std::string outline;
  int num_calls = 0;
  for (const MessagePart& part : parts) {
    if (part.begins_call()) {
      EXPECT_EQ(part.call_index, num_calls++);
    }
    outline += fmt::format("{}{}{}{}", outline.empty() ? "" : "|",
                           part.kind == MessagePart::Kind::reasoning ? "~" : "", part.name, part.text);
  }
  return outline + (parser.made_whole_calls() ? "!" : "");
}

std::vector<size_t> character_starts(std::string_view text) {
  std::vector<size_t> starts;
  for (size_t i = 0; i < text.size(); ++i) {
    if (!is_continuation(text[i])) starts.push_back(i);
  }
  return starts;
}

// Also checks that no cut, nor all of them at once, changes the outline.
std::string outline_of(const OutputRules& rules, std::string_view text, bool cut_short = false) {
  std::string whole = read_in_pieces(rules, text, {}, cut_short);
  const std::vector<size_t> cuts = character_starts(text);
  for (const size_t cut : cuts) {
    EXPECT_EQ(read_in_pieces(rules, text, {cut}, cut_short), whole) << text << " cut at " << cut;
  }
  EXPECT_EQ(read_in_pieces(rules, text, cuts, cut_short), whole) << text;
  return whole;
}

std::string outline_of(std::string_view tool_format, std::string_view text) {
  return outline_of(rules_of(tool_format), text);
}

struct ScriptedCalls {
  const char* format;
  std::string_view text;
};

// Each calls f and then now.
constexpr ScriptedCalls kScriptedCalls[] = {
    {"hermes",
     "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"s\": \"é\\\"}\", \"n\": 7}}\n</tool_call>\n"
     "<tool_call>{\"name\": \"now\", \"arguments\": {}}</tool_call>"},
    {"qwen3_coder",
     "<tool_call>\n<function=f>\n<parameter=s>\né\"}\n</parameter>\n<parameter=n>\n7\n</parameter>\n</"
     "function>\n"
     "</tool_call>\n<function=now>\n</function>\n</tool_call>"},
    {"seed_oss",
     "<seed:tool_call>\n<function=f>\n<parameter=s>é\"}</parameter>\n<parameter=n>7</parameter>\n</"
     "function>\n"
     "</seed:tool_call>\n<seed:tool_call>\n<function=now>\n</function>\n</seed:tool_call>"},
    {"glm45",
     "<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>é\"}</arg_value>\n<arg_key>n</arg_key><arg_value>7"
     "</arg_value>\n</tool_call>\n<tool_call>now</tool_call>"},
    {"deepseek_v3",
     "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{\"s\": \"é\\\"}\", "
     "\"n\": 7}\n```"
     "<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>now\n```json\n{}\n```<"
     "｜tool▁call▁end｜>"
     "<｜tool▁calls▁end｜>"},
    {"deepseek_v31",
     "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{\"s\": \"é\\\"}\", \"n\": "
     "7}<｜tool▁call▁end｜>"
     "<｜tool▁call▁begin｜>now<｜tool▁sep｜><｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
    {"kimi_k2",
     R"(<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{"s": "é\"}", )"
     R"("n": 7}<|tool_call_end|><|tool_call_begin|>functions.now:1<|tool_call_argument_begin|>{})"
     "<|tool_call_end|><|tool_calls_section_end|>"},
    {"mistral",
     R"([TOOL_CALLS] [{"name": "f", "arguments": {"s": "é\"}", "n": 7}, "id": "a"}, {"name": "now"}])"},
    {"mistral", R"([TOOL_CALLS]f[CALL_ID]abc[ARGS]{"s": "é\"}", "n": 7}[TOOL_CALLS]now{})"},
    {"granite", R"(<|tool_call|>[{"arguments": {"s": "é\"}", "n": 7}, "name": "f"}, {"name": "now"}])"},
    {"llama3_json", R"(<|python_tag|>{"name": "f", "parameters": {"s": "é\"}", "n": 7}}; {"name": "now"})"},
    {"minimax_m2",
     "<minimax:tool_call>\n<invoke name=\"f\">\n<parameter name=\"s\">é\"}</parameter>\n<parameter name='n'>7"
     "</parameter>\n</invoke>\n<invoke name=now>\n</invoke>\n</minimax:tool_call>"},
    {"deepseek_v32",
     "<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"f\">\n"
     R"(<｜DSML｜parameter name="s" string="true">é"}</｜DSML｜parameter>)"
     R"(<｜DSML｜parameter name="n" string="false">7</｜DSML｜parameter>)"
     "\n</｜DSML｜invoke>\n<｜DSML｜invoke name=\"now\">\n\n</｜DSML｜invoke>\n</｜DSML｜function_calls>"},
    {"deepseek_v4",
     R"(<｜DSML｜tool_calls><｜DSML｜invoke name="f"><｜DSML｜parameter name="s">é"}</｜DSML｜parameter>)"
     R"(<｜DSML｜parameter name="n">7</｜DSML｜parameter></｜DSML｜invoke><｜DSML｜invoke name="now">)"
     "</｜DSML｜invoke></｜DSML｜tool_calls>"},
    {"gemma4", R"(<|tool_call>call:f{s:<|"|>é"}<|"|>,n:7}<tool_call|><|tool_call>call:now{}<tool_call|>)"},
};

constexpr std::string_view kCallOfNow = R"(<tool_call>{"name": "now", "arguments": {}}</tool_call>)";

TEST(OutputParser, EveryFormatGivesTheSameCalls) {
  const std::string calls = R"(f{"s": "é\"}", "n": 7}|now{})";
  for (const auto& [format, text] : kScriptedCalls) {
    EXPECT_EQ(outline_of(format, text), calls + "!");
    EXPECT_EQ(outline_of(format, fmt::format("<think>\nHm.\n</think>\n\nSo.\n{}\nDone.\n", text)),
              "~Hm.|So.|" + calls + "|\nDone.!");
    EXPECT_EQ(outline_of("none", text), text);
  }
}

TEST(OutputParser, ArgumentsAreSentAsTheyCome) {
  for (const auto& [format, text] : kScriptedCalls) {
    if (format == std::string_view("granite")) continue;  // its name comes last
    const MessageParts parts = OutputParser(rules_of(format)).push(text.substr(0, text.find("é") + 2));
    ASSERT_EQ(parts.size(), 1) << format;
    EXPECT_EQ(parts[0].text, R"({"s": "é)");
    EXPECT_EQ(parts[0].id, format == std::string_view("kimi_k2") ? "functions.f:0" : "");
  }
}

TEST(OutputParser, WhereverAnOutputEndsTheCutsDoNotMatter) {
  for (const auto& [format, calls] : kScriptedCalls) {
    for (const char* lead : {" <think>a</think> b ", "<think>a "}) {
      const std::string text = lead + std::string(calls);
      for (const size_t end : character_starts(text)) {
        const std::string start = text.substr(0, end);
        EXPECT_EQ(read_in_pieces(rules_of(format), start, character_starts(start), end % 2 == 0),
                  read_in_pieces(rules_of(format), start, {}, end % 2 == 0));
      }
    }
  }
}

TEST(OutputParser, NorDoTheyInDamagedOutputs) {
  std::mt19937 random(7);
  for (const auto& [format, calls] : kScriptedCalls) {
    const std::vector<size_t> starts = character_starts(calls);
    for (int trial = 0; trial < 20; ++trial) {
      std::string text;
      for (int i = 0; i < 4; ++i) {
        const size_t begin = random() % 2 == 0 ? 0 : starts[random() % starts.size()];
        const size_t end = starts[random() % starts.size()];
        text += calls.substr(std::min(begin, end), std::max(begin, end) - std::min(begin, end));
        text += std::array{"", "", " \n", "<think>", "</think>"}[random() % 5];
      }
      const auto start = trial % 2 == 0 ? OutputStart::new_message : OutputStart::in_reasoning;
      outline_of(rules_of(format, start), text, trial % 3 == 0);
    }
  }
}

TEST(OutputParser, AClosingTagInAStringIsText) {
  EXPECT_EQ(
      outline_of("hermes", R"(<tool_call>{"name": "f", "arguments": {"s": "a</tool_call>\\"}}</tool_call>)"),
      R"(f{"s": "a</tool_call>\\"}!)");
  EXPECT_EQ(outline_of("qwen3_xml",
                       "<function=f><parameter=s>\n\n</tool_call></parameter> b\n\n</parameter></function>"),
            R"(f{"s": "\n</tool_call></parameter> b\n"}!)");
}

TEST(OutputParser, TheSchemaGivesTaggedValuesTheirTypes) {
  const std::array<const char*, 3> cases[] = {
      {"list", R"(['a"\'\n', "None", None])", R"(["a\"'\n", "None", null])"},
      {"count", "12", "12"},
      {"count", "null", "null"},
      {"code", "012", R"("012")"},
      {"code", "12345", R"("12345")"},
      {"code", "None", "null"},
      {"list", R"(["a"])", R"(["a"])"},
      {"box", R"({"k":1})", R"({"k": 1})"},
      {"s", "null", R"("null")"},
      {"s", R"("a")", R"("\"a\"")"},
      {"s", "", R"("")"},
      {"flag", "True", "true"},
      {"n", "many", R"("many")"},
      {"level", "1", R"("1")"},
      {"either", "1.5", "1.5"},
      {"either", "true", R"("true")"},
      {"loop", "3", R"("3")"},
      {"lost", "3", "3"},
      {"unknown", "a b", R"("a b")"},
  };
  for (const auto& [key, value, expected] : cases) {
    const std::string call = fmt::format(R"(f{{"{}": {}}}!)", key, expected);
    EXPECT_EQ(outline_of("qwen3_xml",
                         fmt::format("<function=f><parameter={}>\n{}\n</parameter></function>", key, value)),
              call);
    EXPECT_EQ(outline_of("glm45", fmt::format("<tool_call>f<arg_key>{}</arg_key><arg_value>{}</arg_value>",
                                              key, value)),
              call);
  }
}

TEST(OutputParser, DsmlSaysWhichValuesAreStrings) {
  const auto read = [](const char* key, bool is_string, const char* value) {
    return outline_of("deepseek_v4",
                      fmt::format(R"(<｜DSML｜invoke name="f"><｜DSML｜parameter name="{}" string="{}">{})"
                                  "</｜DSML｜parameter></｜DSML｜invoke>",
                                  key, is_string, value));
  };
  EXPECT_EQ(read("either", true, "7"), R"(f{"either": "7"}!)");
  EXPECT_EQ(read("either", false, "7"), R"(f{"either": 7}!)");
  EXPECT_EQ(read("other", true, " [1]\n"), R"(f{"other": " [1]\n"}!)");
  EXPECT_EQ(read("other", false, R"("a")"), R"(f{"other": "a"}!)");
  EXPECT_EQ(read("other", false, "a b"), R"(f{"other": "a b"}!)");
}

TEST(OutputParser, GemmasNotationBecomesJson) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({a:[1,-2.5e3,[],{}],b:{c:true,d:None}})",
       R"({"a": [1, -2500.0, [], {}], "b": {"c": true, "d": null}}!)"},
      {"{a:<|\"|>\\n\n,}<tool_call|><|\"|>}", R"({"a": "\\n\n,}<tool_call|>"}!)"},
      {R"({<|"|>a:b<|"|>:[<|"|><|"|>,<|"|>7<|"|>]})", R"({"a:b": ["", "7"]}!)"},
      {R"({ a b : plain word , "c": "d,\"" , })", R"({"a b": "plain word", "c": "d,\""}!)"},
      {"{a:1", R"({"a": 1)"},
      {"{a:[1}", R"({"a": [1|}<tool_call|>)"},
  };
  for (const auto& [written, expected] : cases) {
    EXPECT_EQ(outline_of("gemma4", fmt::format("<|tool_call>call:f{}<tool_call|>", written)),
              std::string("f") + expected);
  }
}

TEST(OutputParser, GemmasThoughtChannelLosesItsLabel) {
  OutputRules rules = rules_of("gemma4");
  rules.format.reasoning = reasoning_format_named("gemma4");
  EXPECT_EQ(outline_of(rules, "<|channel>thought\nA thought.\n<channel|>Seven"), "~A thought.|Seven");
  EXPECT_EQ(outline_of(rules, "<|channel>thought\n<channel|>Seven"), "Seven");
  EXPECT_EQ(outline_of(rules, "<|channel>though<channel|>thought"), "~though|thought");
  EXPECT_EQ(outline_of(rules, "<|channel>thought\nAsk.<|tool_call>call:now{}<tool_call|>"), "~Ask.|now{}!");
  EXPECT_EQ(output_start(rules.format.reasoning, "<|channel>thought\n", ""), OutputStart::in_reasoning);
  EXPECT_EQ(output_start(rules.format.reasoning, "<|channel>thought\n<channel|>", ""),
            OutputStart::new_message);
}

TEST(OutputParser, Qwen4CallsOnlyAfterItsOpener) {
  constexpr std::string_view kBare = "<function=now>\n</function>";
  EXPECT_EQ(outline_of("qwen4", kBare), kBare);
  EXPECT_EQ(outline_of("qwen4", fmt::format("<tool_call>\n{}\n</tool_call>", kBare)), "now{}!");
}

OutputRules harmony_rules(std::string_view tool_format = "openai",
                          OutputStart start = OutputStart::new_message) {
  OutputRules rules = rules_of(tool_format, start);
  rules.format.reasoning = reasoning_format_named("openai_gptoss");
  return rules;
}

// Of messages that are each a channel, a recipient and a text.
std::string outline_of_messages(const Json& messages) {
  std::string outline;
  std::string last_channel;
  for (const Json& message : messages) {
    const std::string text = message[2];
    if (text.empty()) continue;
    const std::string channel = message[0] == "analysis" ? "~" : "";
    if (!message[1].is_null()) {
      outline += "|" + message[1].get<std::string>().substr(std::size("functions")) + text;
    } else {
      outline += (!outline.empty() && channel == last_channel ? "\n" : "|" + channel);
      outline += text;
    }
    last_channel = channel;
  }
  return outline.substr(1) + (messages.back()[1].is_null() ? "" : "!");
}

TEST(Harmony, HasTheMessagesThatOpenaiHarmonyFinds) {
  const Json turns = read_json(testing::fixture("templates/harmony.json"));
  ASSERT_GT(turns.size(), 20);
  for (const Json& turn : turns) {
    EXPECT_EQ(outline_of(harmony_rules(), turn["text"].get<std::string>()),
              outline_of_messages(turn["messages"]));
  }
}

TEST(Harmony, AnEndCountsOnlyBeforeAHeaderAndOutsideAString) {
  EXPECT_EQ(outline_of(harmony_rules(), "<|channel|>final<|message|>Write <|end|> there."),
            "Write <|end|> there.");
  EXPECT_EQ(outline_of(harmony_rules(), R"( to=functions.f<|message|>{"s": "<|end|><|start|>"}<|call|>)"),
            R"(f{"s": "<|end|><|start|>"}!)");
  OutputRules prescribed = harmony_rules();
  prescribed.calls = CallPlaces::start_of_answer;
  EXPECT_EQ(outline_of(prescribed, R"(<|channel|>final<|message|>["<|end|><|start|>"])"),
            R"(["<|end|><|start|>"])");
}

TEST(Harmony, WhatIsNoCallOrHasNoHeaderStaysAsItWasWritten) {
  constexpr std::string_view kCall = "<|channel|>commentary to=functions.now<|message|>{}";
  EXPECT_EQ(outline_of(harmony_rules("none"), kCall), kCall);
  for (const char* text :
       {" Seven", "to=", "<|channel|>final Seven", "<|channel|>commentary to=other<|message|>a"}) {
    EXPECT_EQ(outline_of(harmony_rules(), text), text);
  }
  EXPECT_EQ(outline_of(harmony_rules(), "<|channel|>analysis to=python<|message|>1"),
            "~<|channel|>analysis to=python<|message|>1");
  EXPECT_EQ(outline_of(harmony_rules(), "<|channel|>commentary to=now<|message|> "), "now{}!");
  EXPECT_EQ(
      outline_of(harmony_rules(), "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|chan", true),
      "~a");
}

TEST(Harmony, GoesOnInTheMessageThatThePromptLeftOpen) {
  constexpr std::string_view kText = "a<|end|><|start|>assistant<|channel|>final<|message|>b";
  EXPECT_EQ(outline_of(harmony_rules("openai", OutputStart::in_reasoning), kText), "~a|b");
  EXPECT_EQ(outline_of(harmony_rules("openai", OutputStart::in_answer), kText), "a\nb");
}

TEST(Harmony, NoCutChangesADamagedTurn) {
  constexpr std::array kPieces = {"<|start|>", "<|channel|>", "<|message|>", "<|end|>",         "<|call|>",
                                  "assistant", "analysis",    "final",       " to=functions.f", " ",
                                  "\"",        "é<",          "{}"};
  std::mt19937 random(3);
  for (int trial = 0; trial < 200; ++trial) {
    std::string text = trial % 2 == 0 ? "<|channel|>" : "";
    for (int i = 0; i < 12; ++i) text += kPieces[random() % kPieces.size()];
    outline_of(harmony_rules(), text, trial % 3 == 0);
  }
}

TEST(OutputParser, SmallSlipsAreForgiven) {
  EXPECT_EQ(outline_of("hermes", "<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"a\nb\"}</tool_call>"),
            R"(f{"s": "a\nb"}!)");
  EXPECT_EQ(outline_of("hermes", R"(<tool_call>{"name": "f", "x": [1], "arguments": "{\"n\": 1}"}})"),
            R"(f{"n": 1}!)");
  EXPECT_EQ(outline_of("hermes", R"(<tool_call>{"name": "undeclared", "arguments": null})"), "undeclared{}!");
  EXPECT_EQ(outline_of("hermes", R"(<tool_call>{"name": "f", "arguments": {"n": 1</tool_call>)"),
            R"(f{"n": 1)");
}

TEST(OutputParser, WhatIsNoCallStaysAsItWasWritten) {
  for (const char* text :
       {"\n Write <tool_call> tags. \n", "a < b <tool_c", R"(<tool_call>{"name": 7}</tool_call>)",
        R"(<tool_call>{"name": "f", "arguments": [1]})", R"(<tool_call>{"name": "f)",
        "Not <think> here </think>.", "<thin", " "}) {
    EXPECT_EQ(outline_of("hermes", text), text);
  }
  for (const char* text : {R"( {"name": "Ada", "parameters": {}})", R"({"age": 3, "name": "f"})", "{}",
                           R"(Try {"name": "now"})"}) {
    EXPECT_EQ(outline_of("llama3_json", text), text);
  }
  EXPECT_EQ(outline_of("llama3_json", R"( {"type": "function", "name": "now", "parameters": {}})"), "now{}!");
}

TEST(OutputParser, ADeclaredToolMayBeCalledWithoutTheMarker) {
  EXPECT_EQ(outline_of("granite", R"( [ {"name": "f", "arguments": {"n": 7}}, {"name": "now"}])"),
            R"(f{"n": 7}|now{}!)");
  EXPECT_EQ(outline_of("granite", R"([{"arguments": {"n": 7}, "name": "f"}])"), R"(f{"n": 7}!)");
  for (const char* text : {R"([{"name": "Ada", "arguments": {}}])", "[1, 2]", "[{}]", "[a](b)", " [",
                           R"([{"id": 1, "name": "f"}])", R"(See [{"name": "now", "arguments": {}}])"}) {
    EXPECT_EQ(outline_of("granite", text), text);
  }
  EXPECT_EQ(outline_of("llama3_json", R"(So {a}: {"name": "f", "parameters": {"n": 7}})"),
            R"(So {a}:|f{"n": 7}!)");
}

TEST(OutputParser, ACallCountsInReasoningOnlyAsItsLastWord) {
  const auto read = [](std::string_view text) {
    return outline_of("hermes", fmt::format(fmt::runtime(text), kCallOfNow));
  };
  const auto quoted = [](std::string_view text) { return fmt::format(fmt::runtime(text), kCallOfNow); };
  EXPECT_EQ(read("<think>Ask. {0}\n</think>"), "~Ask.|now{}!");
  EXPECT_EQ(read("<think>Ask. {0}"), "~Ask.|now{}!");
  EXPECT_EQ(read("<think>Ask. {0}{0}</think>Wait."), "~Ask.|Wait.|now{}|now{}!");
  EXPECT_EQ(read("<think>Maybe {0}? No.</think>Noon."), quoted("~Maybe {0}? No.|Noon."));
  EXPECT_EQ(read("<think>Draft: {0}</think>{0}"), quoted("~Draft: {0}|now{{}}!"));
  EXPECT_EQ(read("<think>Draft: {0}</think>So. {0}"), quoted("~Draft:|So.|~ {0}|now{{}}!"));
  EXPECT_EQ(read(R"(<think><tool_call>{{"name": "g"}}</think>)"), R"(~<tool_call>{"name": "g"})");
  EXPECT_EQ(read(R"(<think><tool_call>{{"name": "f</think>No.)"), R"(~<tool_call>{"name": "f|No.)");
  EXPECT_EQ(outline_of(rules_of("hermes"), quoted("<think>{0}"), true), quoted("~{0}"));
}

TEST(OutputParser, ReasoningStartsWhereThePromptLeftOff) {
  const OutputRules inside = rules_of("none", OutputStart::in_reasoning);
  EXPECT_EQ(outline_of(inside, "a\n\nb\n</think>\n\nSeven\n"), "~a\n\nb|Seven\n");
  EXPECT_EQ(outline_of(inside, "<think>a</think>b</think>"), "~a|b</think>");
  EXPECT_EQ(outline_of(inside, "Seven"), "~Seven");
  EXPECT_EQ(outline_of("none", "</think>Seven"), "Seven");
  EXPECT_EQ(outline_of(rules_of("none", OutputStart::in_answer), " <think>"), " <think>");

  const ReasoningFormat* think = reasoning_format_named("deepseek_r1");
  EXPECT_EQ(output_start(think, "A:<think>\n", ""), OutputStart::in_reasoning);
  EXPECT_EQ(output_start(think, "A:<think>\n\n</think>\n\n", ""), OutputStart::new_message);
  EXPECT_EQ(output_start(think, "U:What is <think>\nA:", ""), OutputStart::new_message);
  EXPECT_EQ(output_start(think, "A:<think>So", "So "), OutputStart::in_reasoning);
  EXPECT_EQ(output_start(think, "A:<think>So", "<think>So"), OutputStart::in_reasoning);
  EXPECT_EQ(output_start(think, "A:<think>a</think>So", "<think>a</think>So"), OutputStart::in_answer);
  EXPECT_EQ(output_start(nullptr, "A:<think>", ""), OutputStart::new_message);
}

// Reading any of these again for each piece would take hours.
TEST(OutputParser, LongOutputsAreReadOnce) {
  const std::array<const char*, 3> cases[] = {
      {"hermes", "", " "},
      {"hermes", "a", "\n"},
      {"hermes", "<think>", R"(<tool_call>{"a": ")"},
      {"hermes", R"(<tool_call>{"arguments": )", "[[[["},
      {"qwen3_xml", "<function=f><parameter=list>", "</parameter>a"},
      {"qwen3_xml", "<function=f><parameter=s></parameter>", " "},
      {"gemma4", "<|tool_call>call:f{a:", "bare "},
      {"openai", "<|channel|>", "header "},
      {"openai", "<|message|>", "<|end|>a"},
  };
  for (const auto& [format, start, piece] : cases) {
    OutputParser parser(rules_of(format));
    parser.push(start);
    for (int i = 0; i < 200'000; ++i) parser.push(piece);
    parser.finish(true);
    EXPECT_FALSE(parser.made_whole_calls()) << start << piece;
  }
}

TEST(OutputParser, AnUnknownParserIsAnErrorThatListsTheOthers) {
  EXPECT_THAT([] { tool_format_named("pythonic"); },
              testing::fails_with("tool-call parser 'pythonic'", "hermes"));
  EXPECT_THAT([] { reasoning_format_named("x"); }, testing::fails_with("reasoning parser 'x'", "qwen3"));
}

}  // namespace
}  // namespace moraine
