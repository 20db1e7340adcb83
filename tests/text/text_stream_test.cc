#include "text/text_stream.h"

#include <gmock/gmock.h>

#include <random>

#include "support/paths.h"

namespace moraine::testing {
namespace {

using ::testing::ElementsAre;
using Tokens = std::vector<Token>;

// What each token lets through, then what finish() does.
std::vector<std::string> pieces_of(TextStream& stream, const Tokens& tokens) {
  std::vector<std::string> pieces;
  for (const Token token : tokens) pieces.push_back(stream.push(token));
  pieces.push_back(stream.finish());
  return pieces;
}

class TextStreamTest : public ::testing::Test {
 protected:
  // A byte-level vocabulary of these pieces, numbered from 0, in which Ġ is a space.
  const Tokenizer& with_pieces(const std::vector<std::string>& pieces) {
    std::string vocab;
    for (size_t i = 0; i < pieces.size(); ++i) {
      vocab += (i > 0 ? ",\"" : "\"") + pieces[i] + "\":" + std::to_string(i);
    }
    dir_.write("tokenizer.json",
               R"({"decoder": {"type": "ByteLevel"}, "model": {"merges": [], "vocab": {)" + vocab + "}}}");
    return scripted_.emplace(dir_.path());
  }

  static Token byte_token(uint8_t byte) { return 3 + byte; }

  const Tokenizer sentencepiece{fixture("tokenizers/mixtral")};

 private:
  TempDir dir_;
  std::optional<Tokenizer> scripted_;
};

TEST_F(TextStreamTest, ASiblingHasTheStopStringsButNotTheText) {
  std::optional<TextStream> first(std::in_place, with_pieces({"red", "Ġfo", "x"}),
                                  TextStreamOptions{.stop = {"fox"}});
  first->push(1);
  TextStream second(*first, {});
  first.reset();
  EXPECT_THAT(pieces_of(second, {2, 1, 2, 0}), ElementsAre("x", " ", "", "", ""));
  EXPECT_EQ(second.matched_stop(), "fox");
}

TEST_F(TextStreamTest, NeverSendsTheStartOfAStopString) {
  const Tokenizer& tokenizer = with_pieces({"red", "Ġfo", "xĠra", "n"});
  TextStream stopped(tokenizer, {.stop = {"fox ran"}});
  EXPECT_THAT(pieces_of(stopped, {0, 1, 2, 3, 0}), ElementsAre("red", " ", "", "", "", ""));
  EXPECT_EQ(stopped.matched_stop(), "fox ran");

  TextStream cut_short(tokenizer, {.stop = {"fox ran"}});
  EXPECT_THAT(pieces_of(cut_short, {0, 1}), ElementsAre("red", " ", "fo"));
  EXPECT_EQ(cut_short.matched_stop(), std::nullopt);
}

TEST_F(TextStreamTest, IncludesTheStopStringButNothingAfterIt) {
  TextStream stream(with_pieces({"red", "Ġfo", "xĠra"}),
                    {.stop = {"fox"}, .include_stop_str_in_output = true});
  EXPECT_THAT(pieces_of(stream, {0, 1, 2}), ElementsAre("red", " fo", "x", ""));
}

TEST_F(TextStreamTest, ReportsTheStopStringThatBeginsFirst) {
  TextStream stream(with_pieces({"abcdef"}), {.stop = {"f", "cd", "bcde"}});
  EXPECT_EQ(stream.push(0), "a");
  EXPECT_EQ(stream.matched_stop(), "bcde");
}

TEST_F(TextStreamTest, PassesOverStopStringsWithinMinTokens) {
  TextStream stream(with_pieces({"a", "b"}), {.stop = {"ab"}, .min_tokens = 3});
  EXPECT_THAT(pieces_of(stream, {0, 1, 0, 1}), ElementsAre("", "", "ab", "", ""));
  EXPECT_EQ(stream.matched_stop(), "ab");
}

TEST_F(TextStreamTest, ReplacesBrokenCharacters) {
  const Tokenizer& tokenizer = with_pieces({"â", "Ĥ", "¬", "a"});  // the three bytes of €
  TextStream whole(tokenizer, {});
  EXPECT_THAT(pieces_of(whole, {0, 1, 2}), ElementsAre("", "", "€", ""));
  TextStream cut_short(tokenizer, {});
  EXPECT_THAT(pieces_of(cut_short, {3, 0, 1}), ElementsAre("a", "", "", "\uFFFD"));
  TextStream stray(tokenizer, {});
  EXPECT_THAT(pieces_of(stray, {3, 1, 3}), ElementsAre("a", "\uFFFD", "a", ""));
}

TEST_F(TextStreamTest, StopsAtOnceOnAByteToken) {
  TextStream stream(sentencepiece, {.stop = {"\n"}});
  EXPECT_EQ(stream.push(byte_token('A')), "");
  EXPECT_EQ(stream.push(byte_token('\n')), "A");
  EXPECT_EQ(stream.matched_stop(), "\n");
}

TEST_F(TextStreamTest, KeepsTheFirstSpaceOnlyAfterAPromptWithText) {
  const auto continued = [&](const std::string& prompt) {
    TextStream stream(sentencepiece, {}, sentencepiece.encode(prompt, true));
    std::string text;
    for (const std::string& piece : pieces_of(stream, sentencepiece.encode("fox", false))) text += piece;
    return text;
  };
  EXPECT_EQ(continued("The red"), " fox");
  EXPECT_EQ(continued("🦉"), " fox");
  EXPECT_EQ(continued(""), "fox");
}

// Comparing the held text with each stop string on each token would run into the test's time limit.
TEST_F(TextStreamTest, FollowsLongAndManyStopStrings) {
  TextStreamOptions options{.stop = {std::string(500'000, 'a') + "b"}};
  for (int i = 0; i < 50'000; ++i) options.stop.push_back("aaaa" + std::to_string(i));
  TextStream stream(with_pieces({"a", "b"}), options);
  size_t num_sent = 0;
  for (int i = 0; i < 1'000'000; ++i) num_sent += stream.push(0).size();
  EXPECT_EQ(num_sent + stream.push(1).size(), 500'000);
  EXPECT_TRUE(stream.matched_stop() == options.stop[0]);
}

struct Outcome {
  std::string text;
  std::optional<std::string> stop;
};

// By decoding the whole output and searching it.
Outcome cut_at_stop(const std::string& text, size_t immune_bytes, const TextStreamOptions& options) {
  std::pair first{std::string::npos, std::string()};
  for (const std::string& stop : options.stop) {
    const size_t begin = text.find(stop, std::max(immune_bytes + 1, stop.size()) - stop.size());
    if (begin != std::string::npos) first = std::min(first, {begin, stop});
  }
  const auto& [begin, stop] = first;
  if (begin == std::string::npos) return {text};
  return {text.substr(0, begin) + (options.include_stop_str_in_output ? stop : ""), stop};
}

class TextStreamProperty : public ::testing::TestWithParam<std::string> {
 protected:
  std::string random_text(size_t max_parts) {
    static const std::vector<std::string> parts = {"a", "b", " ", "fox", " the", "\n", "é", "🦉", "狐"};
    std::string text;
    for (size_t i = 1 + random() % max_parts; i > 0; --i) text += parts[random() % parts.size()];
    return text;
  }

  TextStreamOptions random_options() {
    TextStreamOptions options;
    for (size_t i = random() % 4; i > 0; --i) options.stop.push_back(random_text(3));
    options.include_stop_str_in_output = random() % 2 == 0;
    options.skip_special_tokens = random() % 2 == 0;
    return options;
  }

  // Checks the stream against whole decodes of each longer start of `tokens`.
  void check(const Tokens& tokens, const TextStreamOptions& options) {
    const auto decoded = [&](size_t count) {
      return tokenizer.decode(std::span(tokens).first(count), options.skip_special_tokens);
    };
    const std::string immune = decoded(options.min_tokens);

    TextStream stream(tokenizer, options);
    std::string streamed;
    Outcome expected;
    for (size_t count = 1; count <= tokens.size() && !expected.stop; ++count) {
      const std::string piece = stream.push(tokens[count - 1]);
      ASSERT_NO_THROW(tokenizer.encode(piece, false)) << "a piece is not UTF-8";
      streamed += piece;
      const bool is_immune = std::cmp_less_equal(count, options.min_tokens);
      expected = is_immune ? Outcome{decoded(count)} : cut_at_stop(decoded(count), immune.size(), options);
      ASSERT_EQ(stream.matched_stop(), expected.stop);
    }
    ASSERT_EQ(streamed + stream.finish(), expected.text);
    num_stopped += expected.stop.has_value();
  }

  const Tokenizer tokenizer{fixture("tokenizers/" + GetParam())};
  std::mt19937 random{7};
  int num_stopped = 0;
};

INSTANTIATE_TEST_SUITE_P(TextStream, TextStreamProperty, ::testing::Values("qwen3", "mixtral", "unk_fused"),
                         [](const auto& info) { return info.param; });

TEST_P(TextStreamProperty, StreamedTextEqualsWholeText) {
  for (int round = 0; round < 2000 && !HasFailure(); ++round) {
    Tokens tokens = tokenizer.encode(random_text(12) + "</s>" + random_text(6), false);
    for (size_t i = random() % 4; i > 0; --i) {
      tokens[random() % tokens.size()] = random() % (tokenizer.size() + 9);
    }
    check(tokens, random_options());
  }
  EXPECT_GT(num_stopped, 200);
}

TEST_P(TextStreamProperty, StopStringsCountOnlyAfterMinTokens) {
  for (int round = 0; round < 2000 && !HasFailure(); ++round) {
    // Whole characters on either side of the limit, so that the text before it is what it decodes to.
    Tokens tokens = tokenizer.encode(random_text(8), false);
    TextStreamOptions options = random_options();
    options.min_tokens = static_cast<int>(tokens.size());
    for (const Token token : tokenizer.encode(random_text(12), false)) tokens.push_back(token);
    check(tokens, options);
  }
  EXPECT_GT(num_stopped, 200);
}

}  // namespace
}  // namespace moraine::testing
