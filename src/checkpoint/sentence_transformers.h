#pragma once

#include <optional>

#include "checkpoint/checkpoint.h"
#include "checkpoint/pooling_config.h"

// The files and keys that sentence-transformers adds to a checkpoint.
namespace moraine {

// Nothing without a modules.json.
std::optional<PoolingConfig> read_sentence_transformer(const Checkpoint& checkpoint);

// What a cross-encoder's config.json asks for, or else the usual one for so many labels.
PoolerActivation score_activation(const Config& config, int num_labels);

std::optional<int> tokenizer_max_length(const Checkpoint& checkpoint);

}  // namespace moraine
