#pragma once

#include "device/cuda/kernels.h"

namespace moraine::cuda {

// Copies tokens with their routes, of which those to an expert that is not taken come to hold none.
struct Taking {
  const int* num_live = nullptr;
  const float* x = nullptr;
  const Route* routes = nullptr;
  const bool* is_taken = nullptr;  // by expert
  float* own_x = nullptr;
  Route* own_routes = nullptr;
  int width = 0;
  int top_k = 0;
};

void launch(const Queue& queue, const Taking& taking, int num_tokens);

}  // namespace moraine::cuda
