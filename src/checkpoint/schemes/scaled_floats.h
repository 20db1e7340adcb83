#pragma once

#include <string_view>

#include "checkpoint/schemes/layer.h"

// Narrow floats as ModelOpt and compressed-tensors both store them. Inputs stay float.
namespace moraine::schemes {

// What the two call a layer's tensors.
struct Nvfp4Names {
  std::string_view values;
  std::string_view global_scale;
  bool divides;  // by the global scale
};

// w = e2m1 value * weight_scale * global scale, with an e4m3 weight_scale for every 16 inputs.
Matrix nvfp4_matrix(Layer& layer, const Nvfp4Names& names);

// w = weight * weight_scale, with an e4m3 weight, and a scale for each output or for all.
Matrix scaled_fp8_matrix(Layer& layer, bool has_one_scale);

}  // namespace moraine::schemes
