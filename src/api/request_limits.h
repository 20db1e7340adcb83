#pragma once

#include <cstddef>
#include <cstdint>

// What one request may ask for. docs/reference/limits.md states these.
namespace moraine {

inline constexpr size_t kMaxBodyBytes = 32 << 20;
inline constexpr size_t kMaxEchoedBytes = 32 << 20;  // by "echo" over all choices, or by /detokenize
inline constexpr size_t kMaxListSize = 1 << 16;      // of objects, in messages and responses
inline constexpr size_t kMaxExcessTokens = 1 << 20;  // past the context, in a text that is tokenised
inline constexpr size_t kModerateTextBytes = 4 << 20;
inline constexpr int kMaxChoicesPerPrompt = 256;
inline constexpr size_t kMaxChoices = 1024;       // over all prompts
inline constexpr size_t kMaxPooledInputs = 2048;  // as at OpenAI
inline constexpr size_t kMaxStopStrings = 256;
inline constexpr size_t kMaxStopBytes = 16 << 10;  // over all stop strings
inline constexpr size_t kMaxStopTokens = 1024;
inline constexpr size_t kMaxCacheSaltBytes = 1024;
inline constexpr size_t kMaxPatternBytes = 1 << 20;  // that the grammars of custom tools amount to
inline constexpr size_t kMaxBiasedTokens = 4096;
inline constexpr size_t kMaxBadWords = 4096;
inline constexpr size_t kMaxBadWordBytes = 256;
inline constexpr size_t kMaxPromptLogprobs = 1 << 22;  // over all choices, with the alternatives
inline constexpr size_t kMaxFetchedBytes = 64 << 20;   // over all images that are not in the body
inline constexpr int64_t kMaxRequestPixels = 1 << 29;  // over all images

}  // namespace moraine
