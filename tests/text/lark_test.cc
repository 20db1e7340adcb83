#include "text/grammar/lark.h"

#include <gmock/gmock.h>

#include "support/errors.h"
#include "text/grammar/regex.h"

namespace moraine::testing {
namespace {

struct LarkCase {
  const char* grammar;
  std::vector<const char*> derived;
  std::vector<const char*> others;
};

bool has_match(const std::string& pattern, std::string_view text) {
  grammar::Budget budget;
  return grammar::texts_with_match(pattern, budget).contains(grammar::code_points(text));
}

TEST(Lark, AGrammarBecomesThePatternOfItsTexts) {
  const LarkCase cases[] = {
      {R"x(
        start: "*** Begin" LF edit+ "*** End" LF?  // as a patch
        edit: "Add: " path LF line+ -> add
            | "Delete: " path LF
        path: /(.+)/
        line: ("+" | " ") /(.*)/ LF
        %import common.LF)x",
       {"*** Begin\nAdd: a.cc\n+é\r\n \nDelete: b\n*** End", "*** Begin\nDelete: b\n*** End\n"},
       {"*** Begin\n*** End", "*** Begin\nAdd: a\nx\n*** End", "*** Begin\nDelete: b\n*** End\n\n"}},
      {R"(?start: list
          list: N | list "," N
          %import common.SIGNED_NUMBER -> N
          %import common.WS
          %ignore WS)",
       {"1", " -1.5 ,\n2e3 "},
       {"", "1,", "1 2", "- 1"}},
      {R"(start: "-" start | "a".."c"~2..3 ["!"])", {"ab", "--abc!"}, {"-", "a", "ad", "abca"}},
      {R"(start: "select\x20"i NAME
          NAME.2: /[]a.]/ "\"\\."
                | /a.\/b/s)",
       {R"(SeLect ]"\.)", "select a\n/b"},
       {R"(select b"\.)", R"(select a"\x)"}},
      {"start: \"a\"{2,} |\n", {"", "aaa"}, {"a"}},
  };
  for (const auto& [source, derived, others] : cases) {
    const std::string pattern = grammar::pattern_of_lark(source);
    for (const char* text : derived) EXPECT_TRUE(has_match(pattern, text)) << source << "\n" << text;
    for (const char* text : others) EXPECT_FALSE(has_match(pattern, text)) << source << "\n" << text;
  }
}

TEST(Lark, WhatHasNoPatternIsRefused) {
  std::string doubling = "start: r40\nr0: \"a\"\n";
  for (int i = 0; i < 40; ++i) doubling += fmt::format("r{0}: r{1} r{1}\n", i + 1, i);
  const std::pair<std::string, const char*> refusals[] = {
      {R"(start: "[" start "]" | "a")", "nests in itself"},
      {"start: start", "never ends"},
      {"a: \"a\"", "start is not defined"},
      {"start: \"a\"\nstart: \"b\"", "line 2"},
      {"start: /a)|(b/", "closes nothing"},
      {"start: /a/i", "flags"},
      {"start: \"a", "not closed"},
      {"start: (\"a\"", "expected )"},
      {"start: \"a\")", "not supported"},
      {"start: \"a\"~b", "repetitions"},
      {"%import python.NAME", "common"},
      {"%declare A", "%declare"},
      {"start: " + std::string(1000, '('), "deeper"},
      {doubling, "too complex"},
  };
  for (const auto& refusal : refusals) {
    EXPECT_THAT([&] { grammar::pattern_of_lark(refusal.first); }, fails_with(refusal.second))
        << refusal.first;
  }
}

TEST(Lark, ARegularExpressionMatchesTheWholeInput) {
  EXPECT_TRUE(has_match(grammar::pattern_of_regex("yes|no"), "no"));
  EXPECT_FALSE(has_match(grammar::pattern_of_regex("yes|no"), "yes!"));
}

}  // namespace
}  // namespace moraine::testing
