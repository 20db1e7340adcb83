#pragma once

#include <vector>

#include "layers/scope.h"

namespace moraine {

// The matrices of each of a layer's experts.
struct ExpertWeights {
  std::vector<std::vector<Matrix>> gate_up;
  std::vector<std::vector<Matrix>> down;
};

struct ExpertShape {
  int num_experts = 0;
  int intermediate_size = 0;
  int width = 0;
  bool has_biases = false;
  bool is_interleaved = false;  // in a stack, gate and up rows take turns
};

// Their names and layout depend on who wrote the checkpoint as much as on its family.
ExpertWeights read_experts(const Scope& scope, const ExpertShape& shape);

}  // namespace moraine
