#include <fmt/core.h>
#include <gtest/gtest.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/utf8.h"
#include "grammar_support.h"
#include "support/errors.h"
#include "text/grammar/lark.h"
#include "text/grammar/regex.h"

namespace moraine::testing {
namespace {

using Pieces = std::vector<std::string>;

std::string joined_at_random(const Pieces& pieces, size_t count, std::mt19937& random) {
  std::string text;
  for (size_t i = 0; i < count; ++i) text += pieces[random() % pieces.size()];
  return text;
}

std::string random_pattern(int depth, std::mt19937& random) {
  std::string pattern;
  for (size_t i = random() % 3; i < 3; ++i) {
    pattern +=
        depth > 0 && random() % 3 == 0
            ? fmt::format("(?:{}|{})", random_pattern(depth - 1, random), random_pattern(depth - 1, random))
            : joined_at_random({"a", "b", "é", ".", R"(\d)", R"(\W)", "[^a1]", "[a-é]", "[-a]",
                                R"(\p{Latin})", "(^)", "($)"},
                               1, random);
    pattern += joined_at_random({"", "", "", "*", "+?", "?", "{2}", "{0,2}", "{1,}"}, 1, random);
  }
  return pattern;
}

TEST(Patterns, MatchWhatPcreMatches) {
  std::mt19937 random(3);
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  for (int round = 0; round < 300; ++round) {
    std::string pattern = round % 2 == 0 ? "^" : random_pattern(0, random);
    if (round % 3 > 0) pattern += fmt::format("(?{}{})", "=!"[round % 3 - 1], random_pattern(0, random));
    pattern += random_pattern(1, random);
    if (round % 7 == 0) pattern = fmt::format("(?:{})+", pattern);
    int status = 0;
    size_t offset = 0;
    const std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code(
        pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), PCRE2_UTF, &status,
                      &offset, nullptr),
        pcre2_code_free);
    ASSERT_NE(code, nullptr) << pattern;
    grammar::Budget budget;
    const grammar::Language somewhere = grammar::texts_with_match(pattern, budget);
    const grammar::Language whole = grammar::whole_matches(pattern, budget);
    for (int i = 0; i < 40; ++i) {
      const std::string text = joined_at_random({"a", "b", "é", "1", "-"}, random() % 6, random);
      const auto matches = [&](uint32_t options) {
        return pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, options,
                           match.get(), nullptr) >= 0;
      };
      EXPECT_EQ(somewhere.contains(grammar::code_points(text)), matches(0)) << pattern << " " << text;
      EXPECT_EQ(whole.contains(grammar::code_points(text)), matches(PCRE2_ANCHORED | PCRE2_ENDANCHORED))
          << pattern << " " << text;
    }
  }
}

TEST(Patterns, ThoseWithoutAnAutomatonAreRefused) {
  for (const char* pattern : {"(", ")", "[a", "*", "a**", "a{2,1}", "[b-a]", "\\", R"(\b)", R"(\p{Snow})",
                              R"(\xZ1)", "(?i)a", "(?<=a)b", "(?&0)"}) {
    grammar::Budget budget;
    EXPECT_THAT([&] { grammar::whole_matches(pattern, budget); }, fails_with("pattern")) << pattern;
  }
}

TEST(Masks, HoldExactlyTheTokensThatCanFollow) {
  std::mt19937 random(4);
  Pieces words = {"", "a", "a"};
  for (const Pieces& pieces : std::vector<Pieces>{{"a", "z"},
                                                  {"a", "Z", " "},
                                                  {"a", "é", "€", "😀", "."},
                                                  {"a", "\"", "\\", ",", "\n", "]", "1", "\xE2", "\x82"}}) {
    for (int i = 0; i < 120; ++i) {
      words.push_back(joined_at_random(pieces, 1 + random() % (i % 2 == 0 ? 4 : 20), random));
    }
  }
  const ToyVocabulary vocabulary(words);
  for (const char* item : {"{}", R"({"minLength": 5, "maxLength": 40})", R"({"pattern": "^[a-z ]{3,30}$"})",
                           R"({"pattern": "^[^.]*\\.[^€]*$", "maxLength": 25})"}) {
    const grammar::Matcher start = matcher_of_schema(
        fmt::format(R"({{"type": "array", "minItems": 1, "items": {{"type": "string", "allOf": [{}]}}}})",
                    item),
        vocabulary);
    for (int round = 0; round < 3; ++round) {
      grammar::Matcher matcher = start;
      for (const uint8_t byte : write_at_random(start, vocabulary, random)) {
        const TokenMask mask = matcher.allowed();
        for (Token token = 0; token < std::ssize(vocabulary.texts); ++token) {
          ASSERT_EQ(mask.has(token), matcher.after(token).has_value())
              << item << " " << vocabulary.texts[token];
        }
        matcher = *matcher.after(byte);
      }
    }
  }
}

class ShapedCalls : public ::testing::TestWithParam<const char*> {
 protected:
  grammar::Matcher matcher(bool allows_text) {
    rules.calls = allows_text ? CallPlaces::answer : CallPlaces::start_of_answer;
    grammar::AnswerGrammar answer(rules);
    for (const Json& tool : tools) answer.allow_call(tool["name"], tool["parameters"]);
    if (allows_text) answer.allow_text();
    return {std::move(answer).finish(), vocabulary.index};
  }

  // Returns how many calls there are.
  int expect_valid_calls(const std::string& written) const {
    const std::string text = parse_json(to_text(written), "it");  // free text may be broken UTF-8
    OutputParser parser(rules);
    MessageParts parts;
    for (const char& byte : text) {
      if (!is_continuation(byte)) {
        const char* end = std::find_if_not(&byte + 1, text.data() + text.size(), is_continuation);
        for (MessagePart& part : parser.push({&byte, end})) append_part(parts, std::move(part));
      }
    }
    for (MessagePart& part : parser.finish(false)) append_part(parts, std::move(part));
    int num_calls = 0;
    for (const MessagePart& part : parts) {
      EXPECT_TRUE(part.kind != MessagePart::Kind::content || rules.calls == CallPlaces::answer) << text;
      if (part.kind != MessagePart::Kind::call) continue;
      ++num_calls;
      EXPECT_TRUE(part.name == "save" ? is_valid(parse_json(part.text, text))
                                      : part.name == "save_all" && parse_json(part.text, text).empty())
          << text << "\n"
          << part.text;
    }
    return num_calls;
  }

  static bool is_valid(const Json& arguments) {
    const Json mixed = arguments.value("mixed", Json(7));
    const Json list = arguments.value("list", Json::array());
    return arguments.at("text").is_string() && !arguments["text"].get<std::string>().empty() &&
           (mixed == 7 || mixed.is_string()) && list.is_array() &&
           std::ranges::all_of(list, &Json::is_string) &&
           std::set<Json>(list.begin(), list.end()).size() == list.size();
  }

  static Pieces tempting_words(const ToolFormat& format) {
    Pieces words = {"</think>",           "12", "null", "\n", "{", R"({"name": "other", "arguments": {}})",
                    R"([{"name": "save")"};
    for (const std::string_view marker : OutputFormat{&format}.all_markers()) words.emplace_back(marker);
    if (std::string_view(GetParam()) == "hermes") words.emplace_back("<|end|>");
    return words;
  }

  const Json tools = parse_json(R"([
      {"name": "save", "parameters": {"type": "object", "required": ["text"], "properties": {
        "mixed": {"anyOf": [{"const": 7}, {"type": "string", "maxLength": 2}]},
        "text": {"type": "string", "minLength": 1}, "list": {"type": "array", "items": {"type": "string"}, "uniqueItems": true}}}},
      {"name": "save_all", "parameters": {"type": "object", "properties": {}}}])",
                                "the tools");
  OutputRules rules{.format = {tool_format_named(GetParam()), reasoning_format_named("qwen3")},
                    .tools = DeclaredTools(tools)};
  const ToyVocabulary vocabulary{tempting_words(*rules.format.tools)};
  std::mt19937 random{5};
};

TEST_P(ShapedCalls, ForcedOnesAreReadBackAsValidCalls) {
  for (const bool parallel : {true, false}) {
    rules.parallel_calls = parallel;
    rules.start = parallel ? OutputStart::in_reasoning : OutputStart::new_message;
    const grammar::Matcher start = matcher(false);
    rules.parallel_calls = true;  // so that the parser hides none
    int most_calls = 0;
    for (int i = 0; i < 30; ++i) {
      const int num_calls = expect_valid_calls(write_at_random(start, vocabulary, random));
      EXPECT_GE(num_calls, 1);
      most_calls = std::max(most_calls, num_calls);
    }
    EXPECT_EQ(most_calls > 1, parallel);
  }
}

TEST_P(ShapedCalls, StrictOnesInFreeTextAreValidToo) {
  rules.format.reasoning = nullptr;
  const grammar::Matcher start = matcher(true);
  EXPECT_TRUE(takes(start, "No call, {just} <text>."));
  int num_calls = 0;
  for (int i = 0; i < 150; ++i) num_calls += expect_valid_calls(write_at_random(start, vocabulary, random));
  EXPECT_GT(num_calls, 0);
}

INSTANTIATE_TEST_SUITE_P(Formats, ShapedCalls,
                         ::testing::Values("glm45", "qwen3_xml", "deepseek_v3", "kimi_k2", "mistral",
                                           "granite", "hermes", "llama3_json", "seed_oss", "qwen4",
                                           "minimax_m2", "deepseek_v32", "deepseek_v4", "gemma4"),
                         [](const auto& info) { return std::string(info.param); });

// Of one tool `f`.
grammar::Matcher matcher_of_call(std::string_view format, std::string_view parameters) {
  const Json tools = Json::array({{{"name", "f"}, {"parameters", parse_json(parameters, "the schema")}}});
  grammar::AnswerGrammar answer({.format = {tool_format_named(format)}, .tools = DeclaredTools(tools)});
  answer.allow_call("f", tools[0]["parameters"]);
  return {std::move(answer).finish(), byte_vocabulary().index};
}

TEST(ShapedAnswers, ALarkGrammarThatNestsIsEscapedOrKeptFromTheClosingTag) {
  const std::string parameters =
      to_text({{"properties", {{"a", grammar::schema_of_lark(R"x(start: "(" (start | /[^()]/)* ")")x")}}},
               {"required", {"a"}}});
  const auto takes_in_json = [start = matcher_of_call("hermes", parameters)](std::string_view input) {
    return takes(start,
                 fmt::format(R"(<tool_call>{{"name": "f", "arguments": {{"a": "{}"}}}}</tool_call>)", input));
  };
  EXPECT_TRUE(takes_in_json(R"x((a(\"\n)()))x"));
  EXPECT_FALSE(takes_in_json("(a()"));
  EXPECT_FALSE(takes_in_json(R"x(("))x"));

  const auto takes_in_tags = [start = matcher_of_call("qwen3_xml", parameters)](std::string_view input) {
    return takes(
        start,
        fmt::format("<tool_call>\n<function=f>\n<parameter=a>\n{}\n</parameter>\n</function>\n</tool_call>",
                    input));
  };
  EXPECT_TRUE(takes_in_tags("(<p>(\"\n)</p></par(a))"));
  EXPECT_FALSE(takes_in_tags("(a()"));
  EXPECT_FALSE(takes_in_tags("((</parameter>))"));
}

TEST(ShapedAnswers, DsmlMarksJustTheStringsAsStrings) {
  const grammar::Matcher start =
      matcher_of_call("deepseek_v4", R"({"properties": {"a": {"enum": ["7", 8]}}})");
  const auto takes_value = [&](bool is_string, std::string_view value) {
    return takes(start, fmt::format("\n\n<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"f\">\n"
                                    R"(<｜DSML｜parameter name="a" string="{}">{}</｜DSML｜parameter>)"
                                    "\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
                                    is_string, value));
  };
  EXPECT_TRUE(takes_value(true, "7"));
  EXPECT_TRUE(takes_value(false, "8"));
  EXPECT_FALSE(takes_value(false, "7"));
  EXPECT_FALSE(takes_value(true, "8"));
}

TEST(ShapedAnswers, GemmaWritesItsOwnNotationWithSortedKeys) {
  const grammar::Matcher start = matcher_of_call("gemma4", R"({"properties": {"z": {"type": "string"},
      "B": {"const": {"k": ["v", null]}}, "a:b": {"additionalProperties": {"type": "integer"}}}})");
  const auto takes_arguments = [&](std::string_view arguments) {
    return takes(start, fmt::format("<|tool_call>call:f{}<tool_call|>", arguments));
  };
  EXPECT_TRUE(takes_arguments(R"({<|"|>a:b<|"|>:{x:1,y:2},B:{k:[<|"|>v<|"|>,null]},z:<|"|>"\<|"|>})"));
  EXPECT_TRUE(takes_arguments("{}"));
  EXPECT_FALSE(takes_arguments(R"({"z":"a"})"));
  EXPECT_FALSE(takes_arguments(R"({z:<|"|>a<|"|>b<|"|>})"));
  EXPECT_THAT([] { matcher_of_call("gemma4", R"({"properties": {"a": {"const": "<|\"|>"}}})"); },
              fails_with("cannot spell"));
}

class ShapedMessages : public ShapedCalls {
 protected:
  ShapedMessages() { rules.format.reasoning = reasoning_format_named("openai_gptoss"); }
};

TEST_P(ShapedMessages, AForcedCallIsReadBackAsOneValidCall) {
  rules.parallel_calls = rules.format.has_harmony_calls();  // where a call ends the turn anyway
  const grammar::Matcher start = matcher(false);
  rules.parallel_calls = true;
  for (int i = 0; i < 60; ++i) EXPECT_EQ(expect_valid_calls(write_at_random(start, vocabulary, random)), 1);
}

TEST_P(ShapedMessages, StrictCallsAmongOtherMessagesAreValidToo) {
  const grammar::Matcher start = matcher(true);
  EXPECT_TRUE(
      takes(start, "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b"));
  EXPECT_FALSE(takes(start, "<|channel|>analysis<|message|>a"));
  EXPECT_FALSE(takes(start, "<|channel|>commentary to=functions.other<|message|>{}"));
  int num_calls = 0;
  for (int i = 0; i < 150; ++i) num_calls += expect_valid_calls(write_at_random(start, vocabulary, random));
  EXPECT_GT(num_calls, 0);
}

INSTANTIATE_TEST_SUITE_P(Harmony, ShapedMessages, ::testing::Values("openai", "hermes"),
                         [](const auto& info) { return std::string(info.param); });

TEST(ShapedAnswers, AListWithoutItsMarkerIsHeldToTheSchemaOnceItNamesATool) {
  const Json tools = parse_json(R"([{"name": "f"}, {"name": "barred"}])", "the tools");
  grammar::AnswerGrammar answer({.format = {tool_format_named("granite")}, .tools = DeclaredTools(tools)});
  answer.allow_call("f", parse_json(R"({"properties": {"n": {"const": 7}}})", "the schema"));
  answer.allow_text();
  const grammar::Matcher start(std::move(answer).finish(), byte_vocabulary().index);
  for (const char* text :
       {R"( [ {"name":"f", "arguments": {"n": 7}}])", R"([{"name": "fox"}])", "[1]", "["}) {
    EXPECT_TRUE(takes(start, text)) << text;
  }
  for (const char* text :
       {R"([{"name": "f", "arguments": {"n": 8}}])", R"([{"name": "barred", "arguments": {}}])",
        R"([{"arguments": {"n": 8}, "name": "f"}])", "[<|tool_call|>no"}) {
    EXPECT_FALSE(takes(start, text)) << text;
  }
}

TEST(Masks, OfHundredsOfOpenAlternativesAreExact) {
  std::mt19937 random(6);
  Pieces words;
  for (int i = 0; i < 600; ++i) {
    words.push_back(joined_at_random({"a", "é", "€", "😀", "\\n", "\"", "}"}, 1 + random() % 40, random));
  }
  const ToyVocabulary vocabulary(words);
  Json schema;
  for (int i = 0; i < 400; ++i) {
    schema["anyOf"][i] = {{"type", "object"},
                          {"properties", {{"s", {{"type", "string"}, {"maxLength", 20 + i}}}}}};
  }
  const grammar::Matcher start = matcher_of_schema(to_text(schema), vocabulary);
  const grammar::Matcher inside = *after_bytes(start, R"({"s": "a)");
  const TokenMask mask = inside.allowed();
  for (Token token = 0; token < std::ssize(vocabulary.texts); ++token) {
    ASSERT_EQ(mask.has(token), inside.after(token).has_value()) << vocabulary.texts[token];
  }
}

TEST(Masks, ThatWouldTakeTooLongAreRefusedAhead) {
  const auto with_names = [](int num_names) {
    Json schema;
    for (size_t i = 0; i <= grammar::kMaxRivalPatterns; ++i) {
      schema["anyOf"][i]["properties"][std::to_string(i % num_names)]["pattern"] = fmt::format("^{}", i);
      schema["anyOf"][i]["type"] = "object";
    }
    return to_text(schema);
  };
  EXPECT_THAT([&] { matcher_of_schema(with_names(1)); }, fails_with("ambiguous", "patterns"));
  EXPECT_NO_THROW(matcher_of_schema(with_names(2)));
}

TEST(ShapedAnswers, HarmonysHeadersAreWrittenWithTheirOwnTokens) {
  const ToyVocabulary vocabulary({"<|channel|>"});
  grammar::AnswerGrammar answer({.format = {.reasoning = reasoning_format_named("openai_gptoss")}});
  answer.allow_choices({"yes"});
  const grammar::Matcher start(std::move(answer).finish({{"<|channel|>", kNumByteTokens}}), vocabulary.index);
  EXPECT_FALSE(start.allowed().has('<'));
  EXPECT_TRUE(takes(start.after(kNumByteTokens).value(), "final<|message|>yes"));
}

TEST(ShapedAnswers, ReasoningIsOpenedOnlyByItsOwnToken) {
  const ToyVocabulary vocabulary({"<think>", "k>\n\nyes"});
  grammar::AnswerGrammar answer({.format = {.reasoning = reasoning_format_named("qwen3")}});
  answer.allow_choices({"yes", "no"});
  const grammar::Matcher start(std::move(answer).finish({{"<think>", kNumByteTokens}}), vocabulary.index);
  EXPECT_TRUE(takes(start, "no"));
  EXPECT_FALSE(start.allowed().has('<'));
  ASSERT_TRUE(start.allowed().has(kNumByteTokens));
  const grammar::Matcher thinking = *start.after(kNumByteTokens);
  EXPECT_FALSE(takes(thinking, "yes"));
  EXPECT_FALSE(takes(thinking, "a</think>b</think>no"));
  EXPECT_TRUE(after_bytes(thinking, "<</thin")->after(kNumByteTokens + 1)->can_end());
}

}  // namespace
}  // namespace moraine::testing
