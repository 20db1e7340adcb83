#include "text/tokenizer.h"

#include <gtest/gtest.h>

#include <future>
#include <set>

#include "base/json.h"
#include "support/errors.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

using Tokens = std::vector<Token>;

Tokenizer load(const std::string& name) { return Tokenizer(fixture("tokenizers/" + name)); }

std::set<std::string> fixture_names() {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(fixture("tokenizers"))) {
    names.insert(entry.path().filename());
  }
  return names;
}

class EqualsTransformers : public ::testing::TestWithParam<std::string> {
 protected:
  const Tokenizer tokenizer = load(GetParam());
  const Json expected = read_json(fixture("tokenizers/" + GetParam() + "/expected.json"));
};

INSTANTIATE_TEST_SUITE_P(Tokenizer, EqualsTransformers, ::testing::ValuesIn(fixture_names()),
                         [](const auto& info) { return info.param; });

TEST_P(EqualsTransformers, InEncoding) {
  for (const Json& row : expected.at("encodings")) {
    EXPECT_EQ(tokenizer.encode(row[0].get<std::string>(), false), row[1].get<Tokens>()) << to_text(row[0]);
  }
  const Json& row = expected.at("with_special_tokens");
  EXPECT_EQ(tokenizer.encode(row[0].get<std::string>(), true), row[1].get<Tokens>());
}

TEST_P(EqualsTransformers, InDecoding) {
  for (const Json& row : expected.at("decodings")) {
    EXPECT_EQ(tokenizer.decode(row[0].get<Tokens>(), false), row[1].get<std::string>()) << to_text(row[0]);
    EXPECT_EQ(tokenizer.decode(row[0].get<Tokens>(), true), row[2].get<std::string>()) << to_text(row[0]);
  }
}

TEST_P(EqualsTransformers, InItsVocabulary) {
  EXPECT_EQ(tokenizer.size(), expected.at("size").get<int>());
  const Json& eos = expected.at("eos_token");
  EXPECT_EQ(tokenizer.eos_token(), eos.is_null() ? std::nullopt : std::optional(eos.get<Token>()));
  const Json& pieces = expected.at("last_pieces");
  Token token = tokenizer.size() - static_cast<int>(pieces.size());
  for (const Json& piece : pieces) EXPECT_EQ(tokenizer.piece(token++), piece.get<std::string>());
}

TEST(Tokenizer, AddsNoSecondBosToATemplatesOwn) {
  const Tokenizer tokenizer = load("llama3");
  const Token bos = tokenizer.encode("", true).at(0);
  EXPECT_THAT(tokenizer.encode("<s>fox", false), ::testing::Contains(bos).Times(1));
  EXPECT_EQ(tokenizer.encode("<s>fox", false), tokenizer.encode("fox", true));
}

TEST(Tokenizer, GivesEachTokensOwnBytes) {
  for (const auto& [name, prefix] : {std::pair{"qwen3", ""}, std::pair{"mixtral", " "}}) {
    const Tokenizer tokenizer = load(name);
    const std::string text = "the fox\n🦉";
    std::string joined;
    for (const Token token : tokenizer.encode(text, false)) joined += tokenizer.bytes(token);
    EXPECT_EQ(joined, prefix + text);
    EXPECT_EQ(tokenizer.bytes(tokenizer.encode(text, false).back()), "\x89");
  }
}

TEST(Tokenizer, HasNoTextForIdsBeyondIt) {
  const Tokenizer tokenizer = load("qwen3");
  for (const Token token : {-1, tokenizer.size(), std::numeric_limits<Token>::max()}) {
    EXPECT_EQ(tokenizer.decode(Tokens{token}, false), "");
    EXPECT_EQ(tokenizer.bytes(token), "");
    EXPECT_EQ(tokenizer.piece(token), "");
  }
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  const Tokenizer tokenizer = load("qwen3");
  for (const char* text :
       {"ab\xFF", "ab\x80", "ab\xE2\x82", "ab\xC0\xAF", "ab\xED\xA0\x80", "ab\xF4\x90\x80\x80"}) {
    EXPECT_THAT([&] { tokenizer.encode(text, false); }, fails_with("not valid UTF-8", "byte 2"));
  }
}

// Anything quadratic in these would run into the test's time limit.
TEST(Tokenizer, EncodesAMegabyteOfOneThing) {
  for (const char* name : {"qwen3", "tekken", "deepseek", "mixtral"}) {
    const Tokenizer tokenizer = load(name);
    for (const std::string unit : {"a", " ", "</s>"}) {
      std::string text = "x";
      while (text.size() < 1'000'000) text += unit;
      text += unit == " " ? "x" : "";  // which makes the search for the last space backtrack
      EXPECT_TRUE(tokenizer.decode(tokenizer.encode(text, false), false) == text) << name << " " << unit;
    }
  }
}

TEST(Tokenizer, OrdersAMegabyteOfCombiningMarks) {
  std::string mixed = "q";
  std::string below;
  std::string above;
  for (int i = 0; i < 250'000; ++i) {
    mixed += "\u0307\u0323";
    below += "\u0323";
    above += "\u0307";
  }
  const Tokenizer tokenizer = load("qwen3");
  EXPECT_TRUE(tokenizer.decode(tokenizer.encode(mixed, false), false) == "q" + below + above);
}

TEST(Tokenizer, ServesManyThreadsAtOnce) {
  const Tokenizer tokenizer = load("deepseek");
  std::string text;
  for (int i = 0; i < 3000; ++i) text += "The fox's 狐 " + std::to_string(i);
  const auto encode = [&] { return tokenizer.encode(text, true); };
  std::array<std::future<Tokens>, 4> results;
  for (auto& result : results) result = std::async(std::launch::async, encode);
  for (auto& result : results) EXPECT_TRUE(result.get() == encode());
}

// A fixture's folder, to be altered.
class TokenizerFolder : public ::testing::Test {
 protected:
  void write_altered(const std::string& patch, const std::string& file = "tokenizer.json") const {
    dir.copy_fixture("tokenizers/llama3");
    Json contents = read_json(dir.path() / file);
    contents.merge_patch(parse_json(patch, "the patch"));
    dir.write(file, to_text(contents));
  }

  static std::string split_by(const std::string& regex) {
    return R"({"pre_tokenizer": {"pretokenizers": [{"type": "Split", "behavior": "Isolated", "pattern": {"Regex": )" +
           to_text(regex) + "}}]}}";
  }

  auto loading() const {
    return [this] { return Tokenizer(dir.path()).size(); };
  }

  const TempDir dir;
};

TEST_F(TokenizerFolder, NamesAFileThatIsMissingOrNotReallyThere) {
  EXPECT_THAT(loading(), fails_with("tokenizer.json is missing", "--skip-tokenizer-init"));
  dir.write("tokenizer.json", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 11\n");
  EXPECT_THAT(loading(), fails_with("tokenizer.json is a Git LFS pointer", "git lfs pull"));
  for (const char* contents : {"", R"({"model": {"vocab": {"a)"}) {
    dir.write("tokenizer.json", contents);
    EXPECT_THAT(loading(), fails_with("tokenizer.json is not valid JSON"));
  }
}

TEST_F(TokenizerFolder, NeedsOnlyTokenizerJsonHoweverItWasSaved) {
  const Json contents = read_json(fixture("tokenizers/llama3/tokenizer.json"));
  dir.write("tokenizer.json", "\xEF\xBB\xBF" + to_text(contents, 2) + "\r\n\r\n");
  EXPECT_EQ(Tokenizer(dir.path()).encode("The fox", true), load("llama3").encode("The fox", true));
}

TEST_F(TokenizerFolder, RefusesByNameWhatItCannotRun) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"model": {"type": "Unigram"}})", R"(model.type is "Unigram")"},
      {R"({"model": null})", "model is missing"},
      {R"({"model": {"dropout": 0.5}})", "model.dropout is 0.5"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "model.end_of_word_suffix"},
      {R"({"model": {"novelty": 1}})", "model.novelty"},
      {R"({"model": {"fuse_unk": "yes"}})", "model.fuse_unk must be true or false"},
      {R"({"model": {"vocab": {"owl": -1}}})", R"("owl" in model.vocab is -1)"},
      {R"({"model": {"vocab": {"owl": 2000000000}}})", "is 2000000000"},
      {R"({"model": {"merges": ["a b c"]}})", R"(model.merges is "a b c")"},
      {R"({"model": {"merges": [["z", "z"]]}})", R"("zz", which is not in the vocabulary)"},
      {R"({"added_tokens": [{"id": 1}]})", "added_tokens[0].content is missing"},
      {R"({"normalizer": {"type": "Lowercase"}})", R"(normalizer.type is "Lowercase")"},
      {R"({"pre_tokenizer": {"pretokenizers": [{"type": "Whitespace"}]}})", R"([0].type is "Whitespace")"},
      {R"({"post_processor": {"type": "BertProcessing"}})", "BertProcessing"},
      {R"({"decoder": {"type": "WordPiece"}})", "WordPiece"},
      {R"({"decoder": {"type": "Strip"}})", "Strip"},
      {split_by("(a"), "missing closing parenthesis"},
      {split_by(R"([\p{L}&&\p{Lu}])"), "uses &&"},
      {split_by("[a[b]]"), "a class within a class"},
      {split_by(R"(\h+)"), R"(uses \h)"},
      {split_by("a{1,2}+"), "uses {n,m}+"},
  };
  for (const auto& [patch, message] : cases) {
    write_altered(patch);
    EXPECT_THAT(loading(), fails_with("tokenizer.json: ", message)) << patch;
  }
}

TEST_F(TokenizerFolder, RefusesABadConfiguration) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"[]", "must hold a JSON object"},
      {R"({"eos_token": 2})", "eos_token must be a token, not 2"},
      {R"({"legacy": "no"})", "legacy must be true or false"},
      {R"({"added_tokens_decoder": {"x": {"content": "a"}}})", "keyed by token ids"},
      {R"({"split_special_tokens": true})", "split_special_tokens is not supported"},
  };
  for (const auto& [patch, message] : cases) {
    write_altered(patch, "tokenizer_config.json");
    EXPECT_THAT(loading(), fails_with("tokenizer_config.json", message)) << patch;
  }
}

TEST_F(TokenizerFolder, KeepsAByteLevelFileThatNamesTheSentencePieceClass) {
  write_altered(R"({"tokenizer_class": "LlamaTokenizerFast"})", "tokenizer_config.json");
  EXPECT_EQ(Tokenizer(dir.path()).encode("The red fox", true), load("llama3").encode("The red fox", true));
}

TEST_F(TokenizerFolder, RepeatsAGroupOverALongTextButStopsASearchThatExplodes) {
  write_altered(split_by("(?:a|bc)+"));
  const std::string text(300'000, 'a');
  const Tokenizer repeating(dir.path());
  EXPECT_TRUE(repeating.decode(repeating.encode(text, false), false) == text);

  write_altered(split_by("(a|aa)+$"));
  const Tokenizer exploding(dir.path());
  EXPECT_THAT([&] { exploding.encode(std::string(100, 'a') + "b", false); }, fails_with("(a|aa)+$", "limit"));
}

}  // namespace
}  // namespace moraine::testing
