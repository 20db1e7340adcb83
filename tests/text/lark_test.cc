#include "text/grammar/lark.h"

#include <gmock/gmock.h>

#include "grammar_support.h"
#include "support/errors.h"

namespace moraine::testing {
namespace {

struct LarkCase {
  const char* grammar;
  std::vector<const char*> derived;
  std::vector<const char*> others;
};

grammar::Matcher matcher_of_lark(std::string_view source) {
  grammar::AnswerGrammar answer;
  answer.allow_lark(source);
  return {std::move(answer).finish(), byte_vocabulary().index};
}

TEST(Lark, AGrammarHasTheSameTextsAsAnAnswerAndAsAToolsInput) {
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
      {"\xEF\xBB\xBF?first: 'a' b\r\nb: 'b'+\r\n", {"abb"}, {"b"}},
      {"N: /[0-9]/\nroot: N \\ \r\n  \"!\"", {"1!"}, {"1"}},
      {R"(start: "\U0001F98A\U0000002E" 'it\'s')", {"🦊.it's"}, {"🦊xit's"}},
      {R"x(start: sum
           sum: product | sum "+" product
           product: atom | product "*" atom
           atom: INT | "(" sum ")"
           %import common.INT
           %ignore " ")x",
       {"1", " (1 + 22) * ((3))"},
       {"(1", "1 2", "()", "1+"}},
  };
  for (const auto& [source, derived, others] : cases) {
    const grammar::Matcher answer = matcher_of_lark(source);
    const grammar::Matcher input = matcher_of_schema(to_text(grammar::schema_of_lark(source)));
    const auto num_taking = [&](const char* text) {
      return takes(answer, text) + takes(input, to_text(text));
    };
    for (const char* text : derived) EXPECT_EQ(num_taking(text), 2) << source << "\n" << text;
    for (const char* text : others) EXPECT_EQ(num_taking(text), 0) << source << "\n" << text;
  }
}

TEST(Lark, AMistakeIsNamed) {
  const std::pair<std::string, const char*> refusals[] = {
      {"start: start", "never ends"},
      {"", "start is not defined"},
      {"start: b", "b is not defined"},
      {"start: /a(?!b)/", "look-aheads"},
      {"start: \"a\"\nstart: \"b\"", "line 2"},
      {"start: /a)|(b/", "closes nothing"},
      {R"(start: "\U12")", "8 hexadecimal digits"},
      {"start: /a/i", "flags"},
      {"start: \"a", "not closed"},
      {"start: (\"a\"", "expected )"},
      {"start: \"a\")", "not supported"},
      {"start: \"a\"~b", "repetitions"},
      {"%import python.NAME", "common"},
      {"%declare A", "%declare"},
      {"start: " + std::string(1000, '('), "deeper"},
  };
  for (const auto& refusal : refusals) {
    EXPECT_THAT([&] { matcher_of_lark(refusal.first); }, fails_with(refusal.second)) << refusal.first;
  }
}

TEST(Lark, ARegularExpressionMatchesTheWholeInput) {
  const grammar::Matcher start = matcher_of_schema(to_text(grammar::schema_of_regex("yes|no")));
  EXPECT_TRUE(takes(start, R"("no")"));
  EXPECT_FALSE(takes(start, R"("yes!")"));
}

}  // namespace
}  // namespace moraine::testing
