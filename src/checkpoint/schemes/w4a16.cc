#include "checkpoint/schemes/modelslim.h"
#include "checkpoint/schemes/packed.h"

namespace moraine::schemes {

// The experts of a compressed-tensors checkpoint such as Kimi's, which an export may keep as they are.
Matrix w4a16(Layer& layer, const LayerDescription& description) {
  constexpr int kUsualGroupSize = 32;
  if (layer.find("weight") != nullptr) {
    return layer.refuse(description.type,
                        "is W4A16 without weight_packed, which vllm-ascend does not load either; export the "
                        "model as W4A8_DYNAMIC or W8A16");
  }
  const int stated = description.group_size == 0 ? kUsualGroupSize : description.group_size;
  return packed_integer_matrix(layer, {.group_size = layer.group_size("weight_scale", stated)});
}

}  // namespace moraine::schemes
