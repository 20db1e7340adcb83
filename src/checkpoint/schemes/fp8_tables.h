#pragma once

#include "checkpoint/config.h"
#include "checkpoint/schemes/layer.h"

namespace moraine::schemes {

// Embedding tables in FP8 with one weight_scale, which all the shards of a table share. Qwen4's n-grams may
// be stored so whatever the method of the other layers.
class Fp8Tables {
 public:
  explicit Fp8Tables(const Config& model);

  bool contains(const Layer& layer) const;
  static Matrix matrix(Layer& layer, TensorTable& table);

 private:
  ModuleList named_;  // by the config
};

}  // namespace moraine::schemes
