#include "text/tokenizer/limits.h"

#include <gtest/gtest.h>

#include "grammar_support.h"
#include "support/errors.h"
#include "support/paths.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"
#include "text/tokenizer/pattern.h"

namespace moraine::testing {
namespace {

std::string listed(int count, const std::string& item) {
  std::string items = item;
  for (int i = 1; i < count; ++i) items += "," + item;
  return "[" + items + "]";
}

class HostileTokenizer : public ::testing::Test {
 protected:
  auto encoding_with(std::string_view stage, std::string_view list, int count,
                     const std::string& step) const {
    dir.write(
        "tokenizer.json",
        fmt::format(
            R"({{"model": {{"vocab": {{"a": 0}}, "merges": []}}, "{}": {{"type": "Sequence", "{}": {}}}}})",
            stage, list, listed(count, step)));
    return [this] { return Tokenizer(dir.path()).encode("aé", false); };
  }

  const TempDir dir;
};

TEST_F(HostileTokenizer, NoStageCanDoubleATextWithoutEnd) {
  const std::string doubling = R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})";
  const auto too_long = fails_with("more than 16 times as long");
  EXPECT_THAT(encoding_with("normalizer", "normalizers", 60, doubling), too_long);
  EXPECT_THAT(encoding_with("decoder", "decoders", 60, doubling), too_long);
  EXPECT_THAT(encoding_with("pre_tokenizer", "pretokenizers", 60, R"({"type": "ByteLevel"})"), too_long);
  EXPECT_EQ(encoding_with("normalizer", "normalizers", 3, doubling)().size(), 8);
  EXPECT_THAT(encoding_with("normalizer", "normalizers", 65, R"({"type": "NFC"})"),
              fails_with("normalizer.normalizers", "more than 64"));
}

TEST_F(HostileTokenizer, TokensHaveLimitsInLengthAndInNames) {
  dir.copy_fixture("tokenizers/llama3");
  dir.write("tokenizer_config.json",
            to_text({{"a_token", std::string(tokenization::kMaxTokenBytes + 1, 'a')}}));
  EXPECT_THAT([&] { Tokenizer{dir.path()}; }, fails_with("longer than 4096 bytes"));
  Json names;
  for (int i = 0; i < 300; ++i) names[fmt::format("{}_token", i)] = "a";
  dir.write("tokenizer_config.json", to_text(names));
  EXPECT_THAT([&] { ChatTemplate{dir.path()}; }, fails_with("more than 256 special tokens"));
}

TEST_F(HostileTokenizer, NanInTheConfigsDoesNoHarm) {
  dir.copy_fixture("tokenizers/llama3");
  dir.write("config.json", R"({"time_step_limit": [0.0, Infinity]})");
  dir.write("tokenizer_config.json",
            R"({"model_max_length": NaN, "chat_template": "{{ messages[0].content }}"})");
  const Json messages = parse_json(R"([{"role": "user", "content": "Hi"}])", "the test");
  const Tokenizer tokenizer(dir.path());
  EXPECT_EQ(tokenizer.decode(tokenizer.encode(ChatTemplate(dir.path()).render({messages}), false), false),
            "Hi");
}

// Tried from each of its spaces, the long run would not end before the test does.
TEST(TokenizerPattern, FindsSpacesAtTheEndsOfLinesInLinearTime) {
  const auto replaced = [](const char* source, const std::string& text) {
    tokenization::Searcher searcher(text.size());
    return tokenization::Pattern::regex(source).replace(text, "#", tokenization::GrowthLimit(text.size()),
                                                        searcher);
  };
  std::mt19937 random(1);
  for (int i = 0; i < 1000; ++i) {
    std::string text;
    while (text.size() < 8) text += " \n7"[random() % 3];
    EXPECT_EQ(replaced(R"(\s+$)", text), replaced(R"(\s\s*$)", text)) << text;
  }
  const std::string run = std::string(1'000'000, ' ') + "7";
  EXPECT_TRUE(replaced(R"(\s+$)", run + "  ") == run + "#");
}

TEST(HostileSchema, ComparingLargeValuesCountsAsSteps) {
  const std::string schema = fmt::format(R"({{"$defs": {{"a": {{"const": [{}]}}}}, "allOf": {}}})",
                                         listed(20'000, "0"), listed(1000, R"({"$ref": "#/$defs/a"})"));
  EXPECT_THAT([&] { matcher_of_schema(schema); }, fails_with("steps to compile"));
}

TEST(HostileSchema, OneValueTakesOnlySoManySchemas) {
  const std::string schema =
      fmt::format(R"({{"allOf": {}}})", listed(300, R"({"additionalProperties": false})"));
  EXPECT_THAT([&] { matcher_of_schema(schema); }, fails_with("more than 256 schemas"));
}

TEST(Schemas, ObjectsAreEqualInAnyOrder) {
  EXPECT_TRUE(takes(matcher_of_schema(R"({"enum": [{"a": 1, "b": 2}], "const": {"b": 2, "a": 1}})"),
                    R"({"b":2,"a":1})"));
  EXPECT_THAT(
      [] { matcher_of_schema(R"({"oneOf": [{"const": {"a": 1, "b": 2}}, {"const": {"b": 2, "a": 1}}]})"); },
      fails_with("may fit both"));
}

}  // namespace
}  // namespace moraine::testing
