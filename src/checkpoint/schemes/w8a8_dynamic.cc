#include "checkpoint/schemes/modelslim.h"

namespace moraine::schemes {

// y = (sum_k xq * weight) * token's scale * weight_scale + bias.
Matrix w8a8_dynamic(Layer& layer, const LayerDescription& description) {
  layer.require_zeros("weight_offset");
  // The stated group size is often that of a model's 4-bit layers, so only the scales themselves tell.
  const int group_size = layer.has_files() ? layer.group_size("weight_scale", description.group_size) : 0;
  const MatrixFormat format{.element = Element::int8, .group_size = group_size, .input = per_token_input};
  return layer.matrix(
      description.type, format,
      {.values = layer.take_weight({DType::i8}),
       .scales = layer.take("weight_scale", kFloats, {layer.outputs(), format.num_groups(layer.inputs())}),
       .bias = layer.take_bias()});
}

// Holds a static form too, which only the decoding half of a split deployment uses.
Matrix w8a8_mix(Layer& layer, const LayerDescription& description) {
  for (const char* tensor : {"input_scale", "input_offset", "deq_scale", "quant_bias"}) layer.ignore(tensor);
  return w8a8_dynamic(layer, description);
}

}  // namespace moraine::schemes
