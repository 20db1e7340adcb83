#pragma once

#include "checkpoint/config.h"

namespace moraine {

// The sizes that the rules ask about.
struct ModelShape {
  int num_layers = 0;
  int num_mtp_layers = 0;
  int hidden_size = 0;
  int num_experts = 0;  // routed ones; 0 for a dense model
  int top_k = 0;

  bool is_moe() const { return num_experts > 0; }
};

// The part of a config that describes the language model: all of it, unless the model also sees or hears.
Config text_config(const Config& config);

// For planning a family that moraine cannot build; one that it can has Model::shape. A size that the config
// does not give is 0.
ModelShape guess_model_shape(const Config& config);

}  // namespace moraine
