#include <cstdlib>
#include <fstream>
#include <iterator>
#include <sstream>

#include "base/file.h"
#include "base/json.h"
#include "support/errors.h"
#include "support/paths.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

// tokenizer_test.cc compares GGUF files with the tokenizers that they were made from.
namespace moraine::testing {
namespace {

std::filesystem::path gguf_vocabulary(const std::string& name) {
  return fixture("gguf_tokenizers/" + name + ".gguf");
}

TEST(GgufTokenizer, RefusesByName) {
  EXPECT_THAT([] { Tokenizer{gguf_vocabulary("unknown_model")}; },
              fails_with("unknown_model.gguf", "rwkv", "--skip-tokenizer-init"));
  EXPECT_THAT([] { Tokenizer{gguf_vocabulary("unknown_pre")}; }, fails_with("tokenizer.ggml.pre", "viking"));
  EXPECT_THAT([] { Tokenizer{gguf_vocabulary("few_scores")}; },
              fails_with("scores", "1 entries for 7 tokens"));
}

TEST(GgufTokenizer, EndsAtTokensByRoleAndByName) {
  const Tokenizer tokenizer(gguf_vocabulary("chat"));
  const auto ends = tokenizer.end_tokens();
  EXPECT_EQ(std::vector(ends.begin(), ends.end()), (std::vector<Token>{2, 4, 3}));
}

TEST(GgufTokenizer, GraniteDoesNotCutAtDigits) {
  const std::string text = "a\n\n1. b\n\n  2";
  const auto tokens = Tokenizer(gguf_vocabulary("granitemoe")).encode(text, false);
  EXPECT_NE(tokens, Tokenizer(gguf_vocabulary("twins/granite")).encode(text, false));
  // That one has GPT-2's rule, and puts a space first.
  EXPECT_EQ(Tokenizer(gguf_vocabulary("granitemoe")).encode(" " + text, false),
            Tokenizer(fixture("tokenizers/gpt2")).encode(text, false));
}

TEST(GgufTokenizer, KimiGetsTheIdsOfTiktoken) {
  const Tokenizer tokenizer(gguf_vocabulary("kimi"));
  const Json rows = read_json(fixture("tiktoken/expected.json")).at("kimi_k25").at("encodings");
  ASSERT_FALSE(rows.empty());
  for (const Json& row : rows) {
    EXPECT_EQ(tokenizer.encode(row[0].get<std::string>(), true), row[1].get<std::vector<Token>>())
        << to_text(row[0]);
  }
}

TEST(GgufTemplate, IsChosenByNameAndSeesTheTokens) {
  const ChatTemplate chat_template(gguf_vocabulary("chat"));
  const Json messages = parse_json(R"([{"role": "user", "content": "hi"}])", "messages");
  const Json tools = parse_json(R"([{"a": 1}])", "tools");
  EXPECT_EQ(chat_template.render({.messages = messages}), "<s>hi</s>");
  EXPECT_EQ(chat_template.render_verbatim({.messages = messages, .tools = &tools}), R"([{"a": 1}]hi)");
}

TEST(GgufTemplate, IsBuiltInForAFamilyThatHasNone) {
  const TempDir folder;
  folder.write("config.json", R"({"model_type": "deepseek_v32"})");
  const Json messages = parse_json(R"([{"role": "user", "content": "hi"}])", "messages");
  EXPECT_EQ(ChatTemplate(gguf_vocabulary("no_template")).render({.messages = messages}),
            ChatTemplate(folder.path()).render({.messages = messages}));
}

class LlamaCppVocabulary : public ::testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(GgufTokenizer, LlamaCppVocabulary,
                         ::testing::Values("command-r", "deepseek-coder", "deepseek-llm", "falcon", "gemma-4",
                                           "gpt-2", "llama-bpe", "llama-spm", "mpt", "phi-3", "qwen2",
                                           "qwen35", "refact", "starcoder"));

TEST_P(LlamaCppVocabulary, GivesItsIds) {
  const char* folder = std::getenv("LLAMA_CPP_MODELS");
  if (folder == nullptr) {
    GTEST_SKIP() << "LLAMA_CPP_MODELS does not name the folder `models` of llama.cpp's source";
  }
  const std::string path = fmt::format("{}/ggml-vocab-{}.gguf", folder, GetParam());
  const Tokenizer tokenizer(path);
  constexpr std::string_view kSeparator = "\n__ggml_vocab_test__\n";
  const std::string texts = read_text(path + ".inp");
  std::ifstream lines(path + ".out");
  size_t start = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::string text = texts.substr(start, texts.find(kSeparator, start) - start);
    start += text.size() + kSeparator.size();
    // Those ids are of the text as it is, and Qwen's tokenizer composes accents first.
    if (GetParam() == "qwen35" && (text.find("e\u0301") != text.npos || text.find("a\u0300") != text.npos)) {
      continue;
    }
    std::istringstream ids(line);
    const std::vector<Token> expected{std::istream_iterator<Token>(ids), std::istream_iterator<Token>()};
    EXPECT_EQ(tokenizer.encode(text, false), expected) << text;
  }
  EXPECT_GE(start, texts.size());
}

}  // namespace
}  // namespace moraine::testing
