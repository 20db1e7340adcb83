#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "checkpoint/checkpoint.h"
#include "engine/options.h"

namespace moraine {

struct Perplexity {
  struct Comparison {
    double baseline_perplexity = 0;
    double kl_divergence = 0;   // of the model's prediction from the baseline's, in nats a token
    double top1_agreement = 0;  // from 0 to 1
  };

  double perplexity = 0;
  int64_t num_tokens = 0;  // that were predicted: all but the first of each window
  std::optional<Comparison> comparison;
};

// Reads a text file in windows of options.max_model_len, or by default of up to 2,048 tokens. The baseline
// runs with the same options, but as it is stored.
Perplexity measure_perplexity(const Checkpoint& checkpoint, const std::optional<Checkpoint>& baseline,
                              const std::filesystem::path& text, const EngineOptions& options);

}  // namespace moraine
