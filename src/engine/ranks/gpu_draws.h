#pragma once

#include "base/random.h"
#include "device/cuda/draw_request.h"
#include "engine/sampler.h"

namespace moraine {

// A GPU takes the logits as they are. Whatever would change them first is left to the Sampler.
inline bool gpu_can_draw(const Draw& draw) {
  return draw.banned.empty() && draw.history.empty() && draw.sampling.logit_bias.empty() && !draw.allowed &&
         draw.dead_end.empty();
}

// With the random number that the Sampler would use.
inline cuda::DrawRequest gpu_draw(const Draw& draw, int row) {
  const SamplingParams& params = draw.sampling;
  const uint64_t bits = mix(mix(mix(params.seed) + params.choice) + draw.position);
  return {static_cast<double>(bits >> 11) * 0x1p-53,
          row,
          params.temperature,
          params.min_p,
          params.top_p,
          params.top_k};
}

}  // namespace moraine
