#pragma once

namespace moraine {

// The passes over a row of logits that the host makes, whichever device computed it.
struct SamplingKernels {
  float (*largest)(const float* x, int size);

  // y = exp((x - largest) * factor). Returns the sum.
  double (*exponentiate)(const float* x, float largest, float factor, int size, float* y);

  // The sum of the x from `floor` up.
  float (*sum_from)(const float* x, float floor, int size);
};

}  // namespace moraine
