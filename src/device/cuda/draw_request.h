#pragma once

namespace moraine::cuda {

// A token to draw from a row of logits, by the rules of SamplingParams.
struct DrawRequest {
  double uniform = 0;  // in [0, 1)
  int row = 0;
  float temperature = 0;
  float min_p = 0;
  float top_p = 1;
  int top_k = 0;
};

}  // namespace moraine::cuda
