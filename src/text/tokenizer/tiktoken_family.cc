#include "text/tokenizer/tiktoken_family.h"

#include <array>
#include <utility>

#include "base/json.h"
#include "base/model_file.h"
#include "text/model_type.h"
#include "text/tokenizer/word_patterns.h"

namespace moraine::tokenization {
namespace {

constexpr TiktokenFamily kKimiFamily = {
    .pattern = kKimiWords, .num_reserved_tokens = 256, .has_known_class = true};
constexpr TiktokenFamily kO200kFamily = {.pattern = kO200kWords};
constexpr TiktokenFamily kQwen2Family = {.pattern = kQwen2Words, .is_nfc = true};
constexpr TiktokenFamily kQwen35Family = {.pattern = kQwen35Words, .is_nfc = true};
constexpr TiktokenFamily kOtherFamilies = {.pattern = kLlama3Words};

// transformers gives Qwen4 the tokenizer of Qwen3.5.
constexpr TiktokenFamily kQwen4Family = {.pattern = kQwen35Words, .is_nfc = true, .has_known_class = true};

// The first that fits counts.
constexpr auto kFamiliesByModelType = std::to_array<std::pair<std::string_view, const TiktokenFamily*>>({
    {"kimi_k2", &kKimiFamily},
    {"kimi_k25", &kKimiFamily},
    {"gpt_oss", &kO200kFamily},
    {"qwen4", &kQwen4Family},
    {"qwen3_5", &kQwen35Family},
    {"qwen3", &kQwen2Family},
    {"qwen2", &kQwen2Family},
});

}  // namespace

const TiktokenFamily& tiktoken_family(const std::filesystem::path& folder, std::string_view python_class) {
  if (python_class.ends_with("tokenization_kimi.TikTokenTokenizer") ||
      python_class.ends_with("tokenization_moonshot.TikTokenTokenizer")) {
    return kKimiFamily;
  }
  const Json config = read_object_if_any(folder / "config.json");
  for (const auto& [type, family] : kFamiliesByModelType) {
    if (has_model_type(config, type)) return *family;
  }
  return kOtherFamilies;
}

}  // namespace moraine::tokenization
