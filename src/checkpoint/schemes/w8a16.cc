#include "checkpoint/schemes/modelslim.h"

namespace moraine::schemes {

// w = (weight - weight_offset) * weight_scale, and the inputs stay float.
Matrix w8a16(Layer& layer, const LayerDescription& description) {
  const MatrixFormat format{.element = Element::int8,
                            .group_size = layer.group_size("weight_scale", description.group_size),
                            .has_offsets = true};
  const TensorShape per_group = {layer.outputs(), format.num_groups(layer.inputs())};
  return layer.matrix(description.type, format,
                      {.values = layer.take_weight({DType::i8}),
                       .scales = layer.take("weight_scale", kFloats, per_group),
                       .offsets = layer.take("weight_offset", kNumbers, per_group),
                       .bias = layer.take_bias()});
}

}  // namespace moraine::schemes
