#pragma once

#include <string_view>

#include "checkpoint/schemes/layer.h"

namespace moraine::schemes {

// What a ModelSlim description says of one layer.
struct LayerDescription {
  std::string_view type;
  int group_size = 0;
  bool packs_int4 = false;
  bool has_second_scales = false;
};

// One for each type of layer, in a file of its own and with a line in modelslim.cc.
Matrix w8a8(Layer& layer, const LayerDescription& description);
Matrix w8a8_dynamic(Layer& layer, const LayerDescription& description);
Matrix w8a8_mix(Layer& layer, const LayerDescription& description);
Matrix w8a16(Layer& layer, const LayerDescription& description);
Matrix w4a16(Layer& layer, const LayerDescription& description);
Matrix w4a8_dynamic(Layer& layer, const LayerDescription& description);

}  // namespace moraine::schemes
