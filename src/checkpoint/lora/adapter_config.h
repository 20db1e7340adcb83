#pragma once

#include <string>
#include <utility>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/schemes/layer_pattern.h"

namespace moraine::lora {

// peft's adapter_config.json.
class AdapterConfig {
 public:
  // Throws an Error that names any setting which is not supported.
  explicit AdapterConfig(const Config& config);

  // The module, or its weight if that is what peft was asked to adapt, as it must be in a router.
  std::string target_for(const std::string& module) const;

  // `target` is a module or a parameter, by its name in transformers.
  int rank_of(const std::string& target) const { return static_cast<int>(ranks_.of(target)); }
  float scale_of(const std::string& target) const;

 private:
  // The first pattern that matches decides.
  struct Setting {
    double usual = 0;
    std::vector<std::pair<schemes::LayerPattern, double>> exceptions;

    double of(const std::string& target) const;
  };

  Setting ranks_;
  Setting alphas_;
  bool is_rank_stabilized_;
  std::vector<std::string> parameters_;  // the ends of their names
};

}  // namespace moraine::lora
