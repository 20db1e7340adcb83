#include <gmock/gmock.h>

#include <boost/crc.hpp>

#include "base/file.h"
#include "base/json.h"
#include "support/errors.h"
#include "support/paths.h"
#include "text/tokenizer.h"

namespace moraine::testing {
namespace {

class Tiktoken : public ::testing::Test {
 protected:
  void write_model(const TempDir& folder, const std::string& model_type) const {
    folder.write("config.json", to_text({{"model_type", model_type}}));
    folder.write("tokenizer_config.json", to_text(families[model_type]["tokenizer_config"]));
    folder.write(families[model_type]["file"].get<std::string>(), ranks);
  }

  auto loading(std::string_view file, const std::string& contents) const {
    write_model(dir, "kimi_k25");
    dir.write(file, contents);
    return [this] { const Tokenizer tokenizer(dir.path()); };
  }

  const Json families = read_json(fixture("tiktoken/expected.json"));
  const std::string ranks = read_text(fixture("tiktoken/ranks.tiktoken"));
  const TempDir dir;
};

uint32_t checksum_of(const std::vector<Token>& tokens) {
  std::string text;
  for (const Token token : tokens) text += std::to_string(token) + "|";
  boost::crc_32_type crc;
  crc.process_bytes(text.data(), text.size());
  return crc.checksum();
}

TEST_F(Tiktoken, EachFamilyGetsTheIdsThatTiktokenGivesWithItsPattern) {
  ASSERT_EQ(families.size(), 6);
  for (const auto& [model_type, expected] : families.items()) {
    SCOPED_TRACE(model_type);
    const TempDir folder;
    write_model(folder, model_type);
    const Tokenizer tokenizer(folder.path());
    EXPECT_EQ(tokenizer.size(), expected["size"].get<int>());
    for (const Json& row : expected["encodings"]) {
      const std::vector<Token> tokens = tokenizer.encode(row[0].get<std::string>(), true);
      EXPECT_EQ(tokens, row[1].get<std::vector<Token>>()) << to_text(row[0]);
      EXPECT_EQ(tokenizer.decode(tokens, false), row[2].get<std::string>());
    }
    for (const Json& row : expected["long_words"]) {
      std::string text = row[0];
      for (int i = 0; i < row[2].get<int>(); ++i) text += row[1].get<std::string>();
      EXPECT_EQ(checksum_of(tokenizer.encode(text, false)), row[3].get<uint32_t>()) << to_text(row[1]);
    }
    EXPECT_EQ(tokenizer.eos_token(), 1001);
    EXPECT_EQ(tokenizer.decode(std::vector<Token>{1000, 1001, 1005}, true), "<think>");
  }
}

TEST_F(Tiktoken, TokenizerJsonGoesFirst) {
  write_model(dir, "deepseek_v3");
  dir.write("tokenizer.json", R"({"model": {"vocab": {"a": 0}, "merges": []}})");
  EXPECT_THAT(Tokenizer(dir.path()).encode("a", false), ::testing::ElementsAre(0));
}

TEST_F(Tiktoken, TokensWithoutIdsFollowTheRanks) {
  dir.write("tokenizer.model", ranks);
  dir.write("tokenizer_config.json", R"({"eos_token": "</s>", "extra_special_tokens": ["<a>", "<b>"]})");
  EXPECT_THAT(Tokenizer(dir.path()).encode("<a><b></s>", false), ::testing::ElementsAre(1000, 1001, 1002));
}

TEST_F(Tiktoken, ADamagedFileIsAnError) {
  for (const char* line :
       {"YWJjZGVm", "YWJjZGV 1000", "!!!! 1000", "YWJjZGVm -1", "YWJjZGVm 9999999", "YWJjZGVm 1x"}) {
    EXPECT_THAT(loading("tiktoken.model", ranks + line), fails_with("tiktoken.model", "line 1001", "base64"))
        << line;
  }
  EXPECT_THAT(loading("tiktoken.model", ranks + "YWJjZGVm 7"), fails_with("repeats"));
  EXPECT_THAT(loading("tiktoken.model", ranks + "YQ== 1000"), fails_with("repeats"));
  EXPECT_THAT(loading("tiktoken.model", "AA== 0\r\n"), fails_with("0x01", "truncated"));
}

TEST_F(Tiktoken, WhatOnlyPythonKnowsIsNotGuessed) {
  const std::string kimi =
      R"({"auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", null]}})";
  EXPECT_THAT(loading("tokenizer_config.json", kimi), fails_with("added_tokens_decoder"));
  EXPECT_THAT(loading("tokenizer_config.json", R"({"added_tokens_decoder": {"7": "<a>"}})"),
              fails_with("<a>", "taken"));
  EXPECT_THAT(loading("tokenizer_config.json", R"({"added_tokens_decoder": {"2000000000": "<a>"}})"),
              fails_with("far"));

  const TempDir other;
  write_model(other, "qwen4_moe");
  other.write("config.json", R"({"model_type": "llama"})");
  EXPECT_THAT([&] { const Tokenizer tokenizer(other.path()); }, fails_with("a.Tokenizer", "qwen.tiktoken"));
  other.write("second.tiktoken", ranks);
  EXPECT_THAT([&] { const Tokenizer tokenizer(other.path()); }, fails_with("both vocabularies"));
}

TEST_F(Tiktoken, SentencePiecesFileIsNotTakenForOne) {
  dir.write("tokenizer.model", "\n\x0E\n\x05<unk>");
  EXPECT_THAT([&] { const Tokenizer tokenizer(dir.path()); }, fails_with("tokenizer.json is missing"));
}

}  // namespace
}  // namespace moraine::testing
