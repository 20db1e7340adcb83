#pragma once

#include "device/cuda/draw_request.h"
#include "engine/sampler.h"

namespace moraine {

// A GPU takes the logits as they are. Whatever would change them first is left to the Sampler.
inline bool gpu_can_draw(const Draw& draw) { return !draw.changes_logits() && draw.dead_end.empty(); }

inline cuda::DrawRequest gpu_draw(const Draw& draw, int row) {
  const SamplingParams& params = draw.sampling;
  return {draw.uniform(), row, params.temperature, params.min_p, params.top_p, params.top_k};
}

}  // namespace moraine
