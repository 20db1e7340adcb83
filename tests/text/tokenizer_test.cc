#include "text/tokenizer.h"

#include <gtest/gtest.h>
#include <utf8proc.h>

#include <boost/crc.hpp>
#include <future>
#include <set>

#include "base/json.h"
#include "support/errors.h"
#include "support/paths.h"
#include "text/tokenizer/tokenizer_file.h"

namespace moraine::testing {
namespace {

using Tokens = std::vector<Token>;

Tokenizer load(const std::string& name) { return Tokenizer(fixture("tokenizers/" + name)); }

std::set<std::filesystem::path> fixtures_in(std::string_view folder) {
  return {std::filesystem::directory_iterator(fixture(folder)), std::filesystem::directory_iterator()};
}

std::string repeated(const std::string& part, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += part;
  return text;
}

class Checksum {
 public:
  void add(std::string_view part) { parts_.append(part).push_back('|'); }

  uint32_t value() const {
    boost::crc_32_type crc;
    crc.process_bytes(parts_.data(), parts_.size());
    return crc.checksum();
  }

 private:
  std::string parts_;
};

class EqualsTokenizers : public ::testing::TestWithParam<std::filesystem::path> {
 protected:
  const Tokenizer tokenizer{GetParam()};
  const Json expected = read_json(fixture("tokenizers") / GetParam().stem() / "expected.json");
};

INSTANTIATE_TEST_SUITE_P(Tokenizer, EqualsTokenizers, ::testing::ValuesIn(fixtures_in("tokenizers")),
                         [](const auto& info) { return info.param.stem().string(); });
INSTANTIATE_TEST_SUITE_P(GgufTokenizer, EqualsTokenizers,
                         ::testing::ValuesIn(fixtures_in("gguf_tokenizers/twins")),
                         [](const auto& info) { return info.param.stem().string(); });

TEST_P(EqualsTokenizers, InEncoding) {
  for (const Json& row : expected.at("encodings")) {
    EXPECT_EQ(tokenizer.encode(row[0].get<std::string>(), false), row[1].get<Tokens>()) << to_text(row[0]);
  }
  const Json& row = expected.at("with_special_tokens");
  EXPECT_EQ(tokenizer.encode(row[0].get<std::string>(), true), row[1].get<Tokens>());
  EXPECT_EQ(tokenizer.frame(tokenizer.encode(row[0].get<std::string>(), false)), row[1].get<Tokens>());
}

TEST(Tokenizer, FramesPairsAsTokenizersDoes) {
  for (const char* name :
       {"bert", "bert_vocab_txt", "word_piece", "unigram", "unigram_bytes", "xlm_roberta"}) {
    const Tokenizer tokenizer = load(name);
    const Json expected = read_json(fixture("tokenizers") / name / "expected.json");
    for (const Json& row : expected.at("pairs")) {
      const EncodedPair pair = tokenizer.frame_pair(tokenizer.encode(row[0].get<std::string>(), false),
                                                    tokenizer.encode(row[1].get<std::string>(), false));
      EXPECT_EQ(pair.tokens, row[2].get<Tokens>()) << name;
      EXPECT_EQ(pair.token_types, row[3].get<std::vector<int>>()) << name;
    }
  }
}

TEST_P(EqualsTokenizers, OnLongWords) {
  for (const Json& row : expected.at("long_words")) {
    Checksum tokens;
    for (const Token token : tokenizer.encode(row[0].get<std::string>() + repeated(row[1], row[2]), false)) {
      tokens.add(std::to_string(token));
    }
    EXPECT_EQ(tokens.value(), row[3].get<uint32_t>()) << to_text(row[1]);
  }
}

TEST_P(EqualsTokenizers, InDecoding) {
  for (const Json& row : expected.at("decodings")) {
    EXPECT_EQ(tokenizer.decode(row[0].get<Tokens>(), false), row[1].get<std::string>()) << to_text(row[0]);
    EXPECT_EQ(tokenizer.decode(row[0].get<Tokens>(), true), row[2].get<std::string>()) << to_text(row[0]);
  }
}

TEST_P(EqualsTokenizers, InItsVocabulary) {
  EXPECT_EQ(tokenizer.size(), expected.at("size").get<int>());
  const Json& eos = expected.at("eos_token");
  EXPECT_EQ(tokenizer.eos_token(), eos.is_null() ? std::nullopt : std::optional(eos.get<Token>()));
  const Json& pieces = expected.at("last_pieces");
  Token token = tokenizer.size() - static_cast<int>(pieces.size());
  for (const Json& piece : pieces) EXPECT_EQ(tokenizer.piece(token++), piece.get<std::string>());
}

class TokenizerStage : public ::testing::Test {
 protected:
  tokenization::Pipeline pipeline_of(Json stage) const {
    stage["model"] = {{"vocab", Json::object()}, {"merges", Json::array()}};
    dir.write("tokenizer.json", to_text(stage));
    return tokenization::read_tokenizer_file(dir.path() / "tokenizer.json");
  }

  const TempDir dir;
  const Json expected = read_json(fixture("vectors/tokenizer_stages.json"));
};

TEST_F(TokenizerStage, TreatsEveryCodePointAsTokenizersDoes) {
  ASSERT_FALSE(expected.at("every_code_point").empty());
  for (const Json& known : expected.at("every_code_point")) {
    const std::string before = known["before"];
    const std::string after = known["after"];
    std::string text;
    for (int32_t code_point = 0; code_point <= 0x10FFFF; ++code_point) {
      if (!utf8proc_codepoint_valid(code_point)) continue;
      char bytes[4];
      const auto count = utf8proc_encode_char(code_point, reinterpret_cast<uint8_t*>(bytes));
      text.append(before).append(bytes, count).append(after);
    }
    const tokenization::Pipeline pipeline = pipeline_of(known["stage"]);
    tokenization::Searcher searcher(text.size());
    Checksum words;
    pipeline.pre_tokenizer.split(pipeline.normalizer.normalize(text, searcher), true, searcher,
                                 [&](std::string_view word) { words.add(word); });
    EXPECT_EQ(words.value(), known["checksum"].get<uint32_t>()) << to_text(known);
  }
}

TEST_F(TokenizerStage, ComposesOnlyWhatTokenizersDoes) {
  const tokenization::Normalizer nfc{{tokenization::Nfc{}}};
  tokenization::Searcher searcher(0);
  ASSERT_FALSE(expected.at("compositions").empty());
  for (const Json& row : expected.at("compositions")) {
    EXPECT_EQ(nfc.normalize(row[0].get<std::string>(), searcher), row[1].get<std::string>());
  }
}

TEST_F(TokenizerStage, MatchesAsOnigurumaDoes) {
  ASSERT_FALSE(expected.at("patterns").empty());
  for (const Json& row : expected.at("patterns")) {
    const auto pattern = tokenization::Pattern::regex(row[0].get<std::string>());
    for (size_t i = 0; i < row[1].size(); ++i) {
      const std::string text = expected.at("pattern_texts").at(i);
      tokenization::Searcher searcher(text.size());
      EXPECT_EQ(pattern.replace(text, "#", tokenization::GrowthLimit(text.size()), searcher),
                row[1][i].get<std::string>())
          << to_text(row[0]);
    }
  }
}

TEST(Tokenizer, StopsAtTheMostTokensThatAreWanted) {
  for (const char* name : {"glm", "bert", "unigram"}) {
    const Tokenizer tokenizer = load(name);
    for (const std::string& text :
         {std::string("The red fox ran."), repeated("-", 50'000), repeated("<s>", 9)}) {
      const Tokens tokens = tokenizer.encode(text, true);
      EXPECT_EQ(tokenizer.encode_at_most(text, true, tokens.size()), tokens) << name;
      for (const size_t fewer : {tokens.size() - 1, tokens.size() / 100, size_t{0}}) {
        EXPECT_EQ(tokenizer.encode_at_most(text, true, fewer), std::nullopt) << name;
      }
    }
  }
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
  for (const char* name : {"qwen3", "tekken", "deepseek", "smollm2", "mixtral"}) {
    const Tokenizer tokenizer = load(name);
    for (const std::string unit : {"a", "A", " ", "\n", " \n\t", "7", "-", "</s>"}) {
      std::string text = "x";
      while (text.size() < 1'000'000) text += unit;
      text += unit == " " ? "x" : "";  // which makes the search for the last space backtrack
      EXPECT_TRUE(tokenizer.decode(tokenizer.encode(text, false), false) == text) << name << " " << unit;
    }
  }
}

TEST(Tokenizer, EncodesAMegabyteOfOneThingForAnEncoder) {
  for (const char* name : {"bert", "word_piece", "unigram", "unigram_bytes"}) {
    const Tokenizer tokenizer = load(name);
    const Token last = tokenizer.encode("a .", false).back();
    for (const std::string unit : {"a", " ", "-", "\u0416", "\u0307\u0323", "\u0600", "\u72d0"}) {
      EXPECT_EQ(tokenizer.encode(repeated(unit, 1'000'000 / unit.size()) + "a .", false).back(), last)
          << name << unit;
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

TEST_F(TokenizerFolder, ReadsVocabTxtHoweverItWasSavedButOnlyForBert) {
  dir.write("vocab.txt", "\xEF\xBB\xBF[UNK]\r\n[CLS]\r\n[SEP]\r\nfox\r\n##es");
  EXPECT_THAT(loading(), fails_with("vocab.txt", "BERT's tokenizer only"));
  dir.write("config.json", R"({"model_type": "bert"})");
  EXPECT_EQ(Tokenizer(dir.path()).encode("Foxes ran", true), (Tokens{1, 3, 4, 0, 2}));
  dir.write("vocab.txt", "fox\n");
  EXPECT_THAT(loading(), fails_with("vocab.txt", "[UNK] is not in its vocabulary"));
}

TEST_F(TokenizerFolder, NamesWhatIsWrongWithAUnigram) {
  const auto write = [&](std::string_view fields) {
    dir.write("tokenizer.json", fmt::format(R"({{"model": {{{}}}}})", fields));
  };
  write(R"("vocab": [["a", "low"]])");
  EXPECT_THAT(loading(), fails_with("an entry of model.vocab"));
  write(R"("vocab": [["a", -1]], "unk_id": 1)");
  EXPECT_THAT(loading(), fails_with("unk_id 1 is not in the vocabulary"));
  write(fmt::format(R"("vocab": [["{}", -1]])", repeated("a", 513)));
  EXPECT_THAT(loading(), fails_with("longer than 512 bytes"));
  write(R"("vocab": [["a", -1]])");
  EXPECT_THAT([&] { Tokenizer(dir.path()).encode("abba", false); }, fails_with(R"(no piece for "bb")"));
}

TEST_F(TokenizerFolder, RefusesByNameWhatItCannotRun) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"model": {"type": "WordLevel"}})", R"(model.type is "WordLevel")"},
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
      {R"({"normalizer": {"type": "ByteLevel"}})", R"(normalizer.type is "ByteLevel")"},
      {R"({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "CAAAAAAA"}})",
       "charsmap is damaged"},
      {R"({"pre_tokenizer": {"pretokenizers": [{"type": "UnicodeScripts"}]}})",
       R"([0].type is "UnicodeScripts")"},
      {R"({"post_processor": {"type": "BertProcessing"}})", "post_processor.processors"},
      {R"({"decoder": {"type": "CTC"}})", "CTC"},
      {R"({"decoder": {"type": "Strip"}})", "Strip"},
      {split_by("(a"), "closing parenthesis"},
      {split_by("[a"), "ends too soon"},
      {split_by("[[:alpha:]]"), "a POSIX class"},
      {split_by(R"((a)\1)"), R"(uses \1)"},
      {split_by(R"(\X)"), R"(uses \X)"},
      {split_by(R"(\xE9)"), R"(uses \xE9)"},
      {split_by(R"(\p{Emoji})"), R"(uses \p{Emoji})"},
      {split_by("(?x)a b"), "uses (?x"},
      {split_by("(?i:é)"), "(?i) on letters beyond ASCII"},
      {split_by("(?i:ss)"), "(?i) on ss"},
      {split_by("(?<=a+)b"), "a lookbehind of no fixed length"},
      {split_by("(?:a|)*"), "a repeat of what may be empty"},
      {split_by("(?:(?:ab){999}){999}"), "more than 8192 parts"},
      {split_by(std::string(65, '(')), "more than 64 levels"},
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
      {R"({"add_bos_token": "no"})", "add_bos_token must be true or false"},
      {R"({"add_eos_token": true, "eos_token": null})", "no eos_token is named"},
      {R"({"fast_tokenizer_files": ["tokenizer.4.json"]})", "fast_tokenizer_files is not supported"},
      {R"({"auto_map": {"AutoTokenizer": ["own.Tokenizer", null]}})", "auto_map names a tokenizer in Python"},
      {R"({"added_tokens_decoder": {"x": {"content": "a"}}})", "keyed by token ids"},
      {R"({"split_special_tokens": true})", "split_special_tokens is not supported"},
  };
  for (const auto& [patch, message] : cases) {
    write_altered(patch, "tokenizer_config.json");
    EXPECT_THAT(loading(), fails_with("tokenizer_config.json", message)) << patch;
  }
}

TEST_F(TokenizerFolder, RunsTheFileWhateverClassIsNamed) {
  const std::string text = "The red fox\n\n1234 cafe\u0301";
  for (const char* patch :
       {R"({"tokenizer_class": "LlamaTokenizerFast"})", R"({"tokenizer_class": "GPT2Tokenizer"})",
        R"({"tokenizer_class": "Qwen2Tokenizer"})",
        R"({"auto_map": {"AutoTokenizer": [null, "own.Fast"]}})"}) {
    write_altered(patch, "tokenizer_config.json");
    EXPECT_EQ(Tokenizer(dir.path()).encode(text, true), load("llama3").encode(text, true)) << patch;
  }
}

// Pairs merge from the right, so the last character decides where the first token ends.
TEST_F(TokenizerFolder, MergesALongWordWhoseEndChangesItsStart) {
  constexpr int kLength = 9001;
  const auto character = [](int i) {
    return parse_json(fmt::format(R"("\u{:X}")", 0x4E00 + i), "it").get<std::string>();
  };
  std::string vocab = fmt::format(R"("{}": 0)", character(0));
  std::string merges;
  std::string text = character(0);
  Tokens expected = {0};
  for (int i = 1; i < kLength; ++i) {
    vocab += fmt::format(R"(, "{0}": {1}, "{2}{0}": {3})", character(i), i, character(i - 1), kLength + i);
    merges +=
        fmt::format(R"({}"{} {}")", i == 1 ? "" : ",", character(kLength - i - 1), character(kLength - i));
    text += character(i);
    if (i % 2 == 0) expected.push_back(kLength + i);
  }
  dir.write("tokenizer.json",
            fmt::format(R"({{"model": {{"vocab": {{{}}}, "merges": [{}]}}}})", vocab, merges));
  EXPECT_TRUE(Tokenizer(dir.path()).encode(text, false) == expected);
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

// Each goes far from every place: to fail, to match little, to look ahead, or within one long match.
TEST_F(TokenizerFolder, StopsEveryQuadraticPattern) {
  const std::string run = std::string(100'000, ' ') + "x";
  for (const char* pattern : {R"((?:\s\s)+$)", R"(\s*+y|\s)", R"(\s(?=\s*+x))", R"((?:\s*+y|\s)+)",
                              R"(^\s*\s*y)", R"(\s{60000}y)"}) {
    write_altered(split_by(pattern));
    EXPECT_THAT([&] { Tokenizer(dir.path()).encode(run, false); },
                fails_with(pattern, "limit of 50000000 steps"));
  }
}

TEST_F(TokenizerFolder, CountsTheStepsOfAllPartsOfATextTogether) {
  write_altered(split_by(R"((?:\s\s)+$)"));
  const Tokenizer tokenizer(dir.path());
  const std::string part = std::string(1000, ' ') + "x<s>";
  EXPECT_THAT(tokenizer.decode(tokenizer.encode(part, false), false), ::testing::EndsWith("x<s>"));
  EXPECT_THAT([&] { tokenizer.encode(repeated(part, 100), false); }, fails_with("limit of 50000000 steps"));
}

}  // namespace
}  // namespace moraine::testing
