#include "text/tokenizer/tiktoken_family.h"

#include <array>
#include <utility>

#include "base/json.h"
#include "base/model_file.h"
#include "text/model_type.h"

namespace moraine::tokenization {
namespace {

constexpr TiktokenFamily kKimiFamily = {
    .pattern = R"([\p{Han}]+)"
               R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*)"
               R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
               R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+)"
               R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
               R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
    .num_reserved_tokens = 256,
    .has_known_class = true};

constexpr TiktokenFamily kO200kFamily = {
    .pattern = R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
               R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
               R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
               R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
               R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"};

constexpr TiktokenFamily kQwen2Family = {.pattern =
                                             R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                             R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
                                         .is_nfc = true};

// transformers gives Qwen4 the tokenizer of Qwen3.5.
constexpr TiktokenFamily kQwen35Family = {
    .pattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
               R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
    .is_nfc = true};
constexpr TiktokenFamily kQwen4Family = {
    .pattern = kQwen35Family.pattern, .is_nfc = true, .has_known_class = true};

constexpr TiktokenFamily kOtherFamilies = {
    .pattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
               R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"};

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
