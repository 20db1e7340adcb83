#pragma once

#include <array>
#include <string_view>

#include "checkpoint/checkpoint.h"

// Settings that take the place of those in a model's files.
namespace moraine {

// --hf-overrides, as the text of a JSON object. As in vLLM, a key replaces the config's own whole, while a
// config inside it, such as text_config, is merged.
void override_config(Checkpoint& checkpoint, const std::string& overrides);

inline constexpr auto kSamplingDefaultKeys = std::to_array<std::string_view>(
    {"temperature", "top_p", "top_k", "min_p", "repetition_penalty", "max_new_tokens"});

// --override-generation-config, of which only those keys count. A null takes a default away.
void override_sampling(GenerationDefaults& defaults, const Config& overrides);

}  // namespace moraine
