#pragma once

#include <optional>
#include <span>

#include "checkpoint/pooling_config.h"
#include "engine/sampling/sampler.h"

namespace moraine {

// Makes the embedding or the scores that a request gets of its row of the model's output, or else an error.
void finish_pooling(std::span<const float> row, const PoolingParams& params,
                    const std::optional<PoolingConfig>& config, SampleResult& result);

}  // namespace moraine
