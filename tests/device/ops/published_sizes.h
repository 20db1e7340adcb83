#pragma once

#include <vector>

#include "device/ops/trial.h"

// Trials in the sizes of published models, which are all that some devices take.
namespace moraine::testing {

// As Qwen3's: normed heads of 128, two queries to a key.
Trial published_attention(std::vector<int> lengths, Random& random);

// As DeepSeek's: latents of 512, and interleaved rotary keys of 64.
Trial published_latent_attention(std::vector<int> lengths, Random& random);

}  // namespace moraine::testing
