#include <fmt/core.h>
#include <gtest/gtest.h>

#include <numeric>
#include <set>

#include "grammar_support.h"
#include "support/errors.h"

namespace moraine::testing {
namespace {

using grammar::GbnfDialect;

grammar::Matcher matcher_of_gbnf(std::string_view source, GbnfDialect dialect = GbnfDialect::xgrammar,
                                 const ToyVocabulary& vocabulary = byte_vocabulary()) {
  grammar::AnswerGrammar answer;
  answer.allow_gbnf(source, dialect);
  return {std::move(answer).finish(), vocabulary.index};
}

struct GbnfCase {
  const char* grammar;
  std::vector<const char*> derived;
  std::vector<const char*> others;
};

TEST(Gbnf, BothDialectsTakeTheWholeSyntax) {
  const GbnfCase cases[] = {
      {"\xEF\xBB\xBF# a list\r\nroot ::= an-item+ # of lines\r\n\r\nan-item ::=\r\n  \"- \" [^\\r\\n]+ "
       "\"\\n\"\r\n",
       {"- a\n- é#\n"},
       {"", "- \n", "- a"}},
      {R"(root ::= "a"{2} "b"{ 1, } "c"{0,2} ("d" | "")? "e"*+)",
       {"aab", "aabbccdee"},
       {"ab", "aa", "aabccc"}},
      {R"(root ::= [-+\]a-c\--/] "\"\\\u00e9\U0001F600\x21\t" . [^])",
       {"]\"\\é😀!\t\n€", ".\"\\é😀!\tab"},
       {"d\"\\é😀!\tab"}},
      {"root ::= | x_1\n  | (\n \"b\"\n)\nx_1 ::= \"a\" (= \"b\")", {"", "a", "b"}, {"ab"}},
      {R"x(root ::= root "+" atom | atom
           atom ::= [0-9] | "(" root ")")x",
       {"1+(2+(3))+4"},
       {"1+", "(1", "12"}},
  };
  for (const auto& [source, derived, others] : cases) {
    for (const GbnfDialect dialect : {GbnfDialect::llama_cpp, GbnfDialect::xgrammar}) {
      const grammar::Matcher start = matcher_of_gbnf(source, dialect);
      for (const char* text : derived) EXPECT_TRUE(takes(start, text)) << source << "\n" << text;
      for (const char* text : others) EXPECT_FALSE(takes(start, text)) << source << "\n" << text;
    }
  }
}

TEST(Gbnf, WhereTheDialectsDiffer) {
  const char* source = R"(root ::= "\x4e2d" a.b
                          a ::= "1"
                          b ::= "2")";
  EXPECT_TRUE(takes(matcher_of_gbnf(source, GbnfDialect::llama_cpp), "N2d1x2"));
  EXPECT_TRUE(takes(matcher_of_gbnf(std::string(source) + "\na.b ::= \"3\""), "中3"));
  EXPECT_TRUE(takes(matcher_of_gbnf("root ::= [a]\nroot ::= [b]", GbnfDialect::llama_cpp), "b"));
}

// Rules A to C, each a list of alternatives over those and the letters a and b.
using PlainRules = std::array<std::vector<std::string>, 3>;

// The texts of rule A that have up to `max_size` letters, by the definition: the least fixed point.
std::set<std::string> short_texts_of(const PlainRules& rules, size_t max_size) {
  std::map<char, std::set<std::string>> texts = {{'a', {"a"}}, {'b', {"b"}}};
  const auto joined = [&](const std::set<std::string>& heads, char symbol) {
    std::set<std::string> all;
    for (const std::string& head : heads) {
      for (const std::string& tail : texts[symbol]) {
        if (head.size() + tail.size() <= max_size) all.insert(head + tail);
      }
    }
    return all;
  };
  for (decltype(texts) before; std::exchange(before, texts) != texts;) {
    for (const char name : {'A', 'B', 'C'}) {
      for (const std::string& symbols : rules[name - 'A']) {
        texts[name].merge(std::accumulate(symbols.begin(), symbols.end(), std::set<std::string>{""}, joined));
      }
    }
  }
  return texts['A'];
}

// With left recursion of every kind, empty rules, cycles and rules that never end.
PlainRules random_rules(std::mt19937& random) {
  PlainRules rules;
  for (std::vector<std::string>& choices : rules) {
    choices.resize(1 + random() % 3);
    for (std::string& symbols : choices) {
      std::generate_n(std::back_inserter(symbols), random() % 4, [&] { return "ABCab"[random() % 5]; });
    }
  }
  return rules;
}

std::string gbnf_of(const PlainRules& rules) {
  std::string source = "root ::= A";
  for (const char name : {'A', 'B', 'C'}) {
    source += fmt::format("\n{} ::= []", name);
    for (const std::string& symbols : rules[name - 'A']) {
      source += " |";
      for (const char symbol : symbols) {
        source += symbol < 'a' ? fmt::format(" {}", symbol) : fmt::format(" [{}]", symbol);
      }
    }
  }
  return source;
}

TEST(Gbnf, RandomGrammarsTakeJustTheirTexts) {
  constexpr size_t kMaxSize = 5;
  std::mt19937 random(8);
  int num_tried = 0;
  for (int round = 0; round < 200; ++round) {
    const PlainRules rules = random_rules(random);
    const std::set<std::string> expected = short_texts_of(rules, kMaxSize);
    if (expected.empty()) continue;
    ++num_tried;
    std::set<std::string> taken;
    std::vector<std::pair<std::string, grammar::Matcher>> open = {{"", matcher_of_gbnf(gbnf_of(rules))}};
    while (!open.empty()) {
      const auto [text, matcher] = open.back();
      open.pop_back();
      if (matcher.can_end()) taken.insert(text);
      ASSERT_TRUE(matcher.can_end() || matcher.after('a') || matcher.after('b')) << gbnf_of(rules) << "\n"
                                                                                 << text;
      for (const char letter : {'a', 'b'}) {
        if (text.size() < kMaxSize && matcher.after(letter)) {
          open.emplace_back(text + letter, *matcher.after(letter));
        }
      }
    }
    ASSERT_EQ(taken, expected) << gbnf_of(rules);
  }
  EXPECT_GT(num_tried, 100);
}

TEST(Gbnf, LongLoopsAndTallLaddersStayCheap) {
  std::string ladder = "root ::= r40\nr0 ::= [a] | [(] root [)]";
  for (int i = 0; i < 40; ++i) ladder += fmt::format("\nr{0} ::= r{1} \"+{0}:\" r{0} | r{1}", i + 1, i);
  EXPECT_TRUE(takes(matcher_of_gbnf(ladder), "a+3:(a+40:a)+17:a"));

  const grammar::Matcher loop = matcher_of_gbnf("root ::= [a] more | \"\"\nmore ::= root");
  EXPECT_TRUE(after_bytes(loop, std::string(100'000, 'a'))->allowed().has('a'));
}

TEST(Gbnf, AnOutputWithTooManyReadingsFailsAndIsNeverLetGo) {
  const ToyVocabulary vocabulary({std::string(2000, 'a')});
  const grammar::Matcher start =
      matcher_of_gbnf("root ::= root root root | root [b]? root | [a]", GbnfDialect::xgrammar, vocabulary);
  EXPECT_THAT([&] { start.allowed(); }, fails_with("too ambiguous"));
  const grammar::Matcher lost = start.after(kNumByteTokens).value();
  EXPECT_THAT([&] { lost.allowed(); }, fails_with("too ambiguous"));
  EXPECT_FALSE(lost.can_end());
}

TEST(Gbnf, AMistakeIsNamedWithItsLine) {
  const std::pair<std::string, const char*> refusals[] = {
      {"", "root is not defined"},
      {"root ::= b", "b is not defined"},
      {"root ::= root [a]", "never ends"},
      {"root ::= [a]\nroot ::= [b]", "line 2: root is defined twice"},
      {"root ::= [a]\n\nb = [b]", "line 3: expected"},
      {"root ::= \"a", "expected \" before the end"},
      {"root ::= ([a]", "expected )"},
      {"root ::= [a])", "expected the name of a rule"},
      {"root ::= [b-a]", "bad range"},
      {R"(root ::= [\d])", "no escape"},
      {R"(root ::= "\u12")", "hexadecimal"},
      {"root ::= *", "expected a string"},
      {"root ::= [a]{2,1}", "out of order"},
      {"root ::= [a]{,1}", "repetitions"},
      {"root ::= <think>", "token"},
      {"root[lazy] ::= [a]", "expected ::="},
      {"root ::= " + std::string(1000, '('), "deeper"},
      {"root ::= [a]" + std::string(1000, '?'), "quantifiers"},
      {"root ::= (([a]{999}){999}){999}", "too complex"},
      {"root ::= (){2000000000}", "too complex"},
      {std::string(grammar::kMaxSchemaBytes + 1, ' '), "bytes"},
  };
  for (const auto& refusal : refusals) {
    EXPECT_THAT([&] { matcher_of_gbnf(refusal.first); }, fails_with(refusal.second))
        << refusal.first.substr(0, 80);
  }
}

}  // namespace
}  // namespace moraine::testing
