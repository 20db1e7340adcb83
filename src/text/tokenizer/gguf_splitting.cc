#include "text/tokenizer/gguf_splitting.h"

#include <fmt/core.h>

#include "base/log.h"
#include "text/tokenizer/word_patterns.h"

namespace moraine::tokenization {
namespace {

constexpr std::string_view kEachDigit = R"(\p{Rust_Numeric})";
constexpr std::string_view kDeepseekV2Scripts = R"([\x{4E00}-\x{9FA5}\x{800}-\x{4E00}\x{AC00}-\x{D7FF}]+)";

constexpr auto kGgufSplittings = std::to_array<GgufSplitting>({
    {.names = "gpt-2 phi-2 gigachat a.x-4.0 mellum exaone4 jais trillion granite-docling",
     .patterns = {kGpt2Words}},
    {.names = "mpt olmo", .patterns = {kGpt2Words}, .is_nfc = true},
    {.names = "smollm starcoder refact codeshell exaone minerva-7b mellum2",
     .patterns = {kEachDigit, kGpt2Words}},
    {.names = "command-r", .patterns = {kEachDigit, kGpt2Words}, .is_nfc = true},
    {.names = "llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 lfm2",
     .patterns = {kLlama3Words},
     .ignore_merges = true,
     .adds_bos = true},
    {.names = "dbrx smaug-bpe chatglm-bpe", .patterns = {kLlama3Words}},
    {.names = "glm4 glm5", .patterns = {kLlama3Words}, .ignore_merges = true},
    {.names = "qwen2 deepseek-r1-qwen", .patterns = {kQwen2Words}, .is_nfc = true},
    {.names = "stablelm2 megrez hunyuan kormo solar-open grok-2", .patterns = {kQwen2Words}},
    {.names = "qwen35", .patterns = {kQwen35Words}, .is_nfc = true},
    {.names = "tekken pixtral", .patterns = {kTekkenWords}, .ignore_merges = true, .adds_bos = true},
    {.names = "gpt-4o llama4", .patterns = {kO200kWords}, .ignore_merges = true},
    {.names = "kanana2", .patterns = {kO200kWords}},
    {.names = "minimax-m2", .patterns = {kO200kWords}, .is_nfc = true},
    {.names = "kimi-k2", .patterns = {kKimiWords}, .ignore_merges = true, .is_tiktoken = true},
    {.names = "deepseek-v3 hunyuan-dense joyai-llm",
     .patterns = {R"(\p{N}{1,3})", R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)", kDeepseekV3Words}},
    {.names = "deepseek-llm",
     .patterns = {R"([\r\n])", kDeepseekV2Words,
                  R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)",
                  R"(\s+$)", kDeepseekV2Scripts, kEachDigit}},
    {.names = "deepseek-coder",
     .patterns = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepseekV2Scripts, kEachDigit}},
    {.names = "falcon", .patterns = {R"([\p{P}$+<=>^~|`]+)", kGpt2Words, "[0-9]{3}"}},
    {.names = "default", .patterns = {R"([\p{P}$+<=>^~|]+)", kGpt2Words, R"(\p{N}+)", "[0-9]{3}"}},
});

}  // namespace

const GgufSplitting& gguf_splitting(const GgufFile& file) {
  constexpr std::string_view kKey = "tokenizer.ggml.pre";
  if (!file.has(kKey)) {
    log_warning(
        "{} does not say how to split a text, so it gets llama.cpp's default, and tokens that the model may "
        "not "
        "expect; convert the model again",
        file.path().string());
  }
  auto name = file.get<std::string_view>(kKey, "default");
  // The converter tells tokenizers apart by a test text, which misses that Granite's leaves digits to GPT-2's
  // rule.
  if (name == "refact" && file.get<std::string_view>("general.architecture", "") == "granitemoe") {
    name = "gpt-2";
  }
  for (const GgufSplitting& splitting : kGgufSplittings) {
    if (fmt::format(" {} ", splitting.names).find(fmt::format(" {} ", name)) != std::string::npos) {
      return splitting;
    }
  }
  file.reject(kKey,
              fmt::format(R"(is "{:.100}", a way to split text that is not supported; to serve token ids )"
                          "only, pass --skip-tokenizer-init",
                          name));
}

}  // namespace moraine::tokenization
