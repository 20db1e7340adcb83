#pragma once

#include <cstddef>

// What one request may ask for. docs/serving.md states these.
namespace moraine {

inline constexpr size_t kMaxBodyBytes = 32 << 20;
inline constexpr int kMaxChoicesPerPrompt = 256;
inline constexpr size_t kMaxChoices = 1024;  // over all prompts
inline constexpr size_t kMaxStopStrings = 256;
inline constexpr size_t kMaxStopBytes = 16 << 10;  // over all stop strings
inline constexpr size_t kMaxStopTokens = 1024;
inline constexpr size_t kMaxBiasedTokens = 4096;
inline constexpr size_t kMaxPromptLogprobs = 1 << 22;  // over all choices, with the alternatives

}  // namespace moraine
