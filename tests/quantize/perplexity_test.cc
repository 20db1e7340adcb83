#include "quantize/perplexity.h"

#include <gmock/gmock.h>

#include <cmath>

#include "support/errors.h"
#include "support/generate.h"
#include "support/paths.h"
#include "tiny_models.h"

namespace moraine::testing {
namespace {

constexpr int kVocabSize = 331;

std::string numbered_lines(int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += fmt::format("Line {} of the text.\n", i * i);
  return text;
}

// The engine's own log-probabilities, which other tests hold to transformers'.
std::vector<PositionLogprobs> score(const Checkpoint& checkpoint, const EngineOptions& options,
                                    const Windows& windows) {
  Engine engine(checkpoint, options);
  std::vector<PositionLogprobs> positions;
  for (const std::vector<Token>& window : windows) {
    const Output output =
        generate(engine, {.prompt = window, .max_tokens = 0, .prompt_logprobs = kVocabSize});
    positions.insert(positions.end(), output.prompt_logprobs.begin(), output.prompt_logprobs.end());
  }
  return positions;
}

TEST(Perplexity, FollowsFromTheEnginesLogProbabilities) {
  const TempDir folder;
  const auto text = folder.write("text", numbered_lines(40));
  const Checkpoint checkpoint = tiny_checkpoint("qwen3");
  const Windows windows = read_windows(text, Tokenizer(checkpoint.folder), 300);
  ASSERT_GT(windows.size(), 1);
  const std::vector<PositionLogprobs> model =
      score(checkpoint, {.device = {.threads = 1}, .model = {.quantization = "w4a8"}}, windows);
  const std::vector<PositionLogprobs> baseline = score(checkpoint, {.device = {.threads = 1}}, windows);

  double loss = 0;
  double baseline_loss = 0;
  double divergence = 0;
  double agreements = 0;
  for (size_t i = 0; i < model.size(); ++i) {
    loss -= model[i].chosen.logprob;
    baseline_loss -= baseline[i].chosen.logprob;
    agreements += model[i].top[0].token == baseline[i].top[0].token ? 1 : 0;
    std::vector<double> logprobs(kVocabSize);
    for (const TokenLogprob& entry : model[i].top) logprobs[entry.token] = entry.logprob;
    for (const TokenLogprob& entry : baseline[i].top) {
      divergence += std::exp(entry.logprob) * (entry.logprob - logprobs[entry.token]);
    }
  }
  const auto count = static_cast<double>(model.size());

  const Perplexity result =
      measure_perplexity(checkpoint, checkpoint, text,
                         {.device = {.threads = 2}, .model = {.quantization = "w4a8", .max_model_len = 300}});
  EXPECT_EQ(result.num_tokens, model.size());
  EXPECT_NEAR(std::log(result.perplexity), loss / count, 1e-5);
  EXPECT_NEAR(std::log(result.comparison->baseline_perplexity), baseline_loss / count, 1e-5);
  EXPECT_NEAR(result.comparison->kl_divergence, divergence / count, 1e-5);
  EXPECT_GT(result.comparison->kl_divergence, 1e-3);
  EXPECT_DOUBLE_EQ(result.comparison->top1_agreement, agreements / count);
}

TEST(Perplexity, RefusesWhatCannotBeScored) {
  const TempDir folder;
  const Checkpoint qwen = tiny_checkpoint("qwen3");
  const auto text = folder.write("text", numbered_lines(3));
  const auto measuring = [&](const std::filesystem::path& file, const EngineOptions& options = {}) {
    return [=] { measure_perplexity(qwen, {}, file, options); };
  };
  EXPECT_THAT(measuring(folder.write("blank", " \r\n\n")), fails_with("blank", "too little text"));
  EXPECT_THAT(measuring(folder.write("short", "a")), fails_with("short", "too little text"));
  EXPECT_THAT(measuring(folder.write("latin", "caf\xe9 au lait")), fails_with("UTF-8"));
  EXPECT_THAT(measuring(text, {.model = {.max_model_len = 1}}), fails_with("--max-model-len"));
  EXPECT_THAT(measuring(text, {.model = {.max_model_len = 5000}}), fails_with("4096 positions"));
  EXPECT_THAT([&] { measure_perplexity(qwen, tiny_checkpoint("mixtral"), text, {}); },
              fails_with("vocabulary"));
}

TEST(Windows, CoverTheTextAndEachOpenAsATextDoes) {
  const TempDir folder;
  const std::string text = numbered_lines(5) + "End";
  for (const char* name : {"llama", "qwen3"}) {
    const Tokenizer tokenizer(tiny_checkpoint(name).folder);
    const std::vector<Token> plain = tokenizer.encode(text, false);
    const std::vector<Token> marked = tokenizer.encode(text, true);
    const std::vector<Token> opening(marked.begin(), marked.end() - std::ssize(plain));
    std::vector<Token> joined;
    for (const std::vector<Token>& window : read_windows(folder.write("text", text), tokenizer, 32)) {
      EXPECT_LE(window.size(), 32);
      EXPECT_TRUE(std::equal(opening.begin(), opening.end(), window.begin()));
      joined.insert(joined.end(), window.begin() + std::ssize(opening), window.end());
    }
    EXPECT_EQ(joined, plain);
  }
}

TEST(Windows, AreNotMadeOfOtherEncodings) {
  const TempDir folder;
  const Tokenizer tokenizer(tiny_checkpoint("qwen3").folder);
  const auto reading = [&](const std::string& saved) {
    return [&, saved] { read_windows(folder.write("text", saved), tokenizer, 32); };
  };
  EXPECT_THAT(reading("one\r\ncaf\xE9 au lait"), fails_with("not UTF-8", "line 2", "0xE9"));
  EXPECT_THAT(reading({"\xFF\xFEo\0n\0e\0", 8}), fails_with("UTF-16"));
  EXPECT_THAT(reading({"o\0n\0e\0", 6}), fails_with("not UTF-8", "line 1", "0x00"));
  EXPECT_NO_THROW(reading("caf\xC3\xA9 \xF0\x9F\xA6\x8A")());
}

TEST(Windows, DoNotDependOnHowTheFileWasSaved) {
  const TempDir folder;
  const Tokenizer tokenizer(tiny_checkpoint("qwen3").folder);
  const Windows clean = read_windows(folder.write("text", "one\n\ntwo\n"), tokenizer, 32);
  for (const char* saved : {"\xEF\xBB\xBFone\r\n\r\ntwo\r\n", "one\r\rtwo", "\n\none\n\ntwo\n\n\n"}) {
    EXPECT_EQ(read_windows(folder.write("text", saved), tokenizer, 32), clean);
  }
}

}  // namespace
}  // namespace moraine::testing
