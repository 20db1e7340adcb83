#include <bit>

#include "checkpoint/schemes/modelslim.h"

namespace moraine::schemes {

// y = (sum_k xq * weight + quant_bias) * deq_scale, with xq from a fixed scale and offset.
Matrix w8a8(Layer& layer, const LayerDescription& description) {
  // The writer has folded these, and the input's offset, into quant_bias and deq_scale.
  layer.ignore("bias");
  layer.ignore("weight_scale");
  layer.require_zeros("weight_offset");

  const MatrixFormat format{.element = Element::int8,
                            .input = layer.take_fixed_input("input_scale", "input_offset")};
  Columns columns{.values = layer.take_weight({DType::i8}),
                  .sum_bias = layer.take("quant_bias", {DType::i32}, {layer.outputs()})};
  const Tensor scales =
      layer.take("deq_scale", {DType::f32, DType::i64, DType::bf16, DType::f16}, {layer.outputs()});
  if (scales.dtype != DType::i64) {
    columns.scales = scales;
    return layer.matrix(description.type, format, std::move(columns));
  }
  // Exports of fp16 models keep each float's bits in the low half of an integer.
  return amend(layer.matrix(description.type, format, std::move(columns)),
               [scales](Range range, MatrixRows& rows) {
                 for (const uint64_t packed : scales.read<uint64_t>(range)) {
                   rows.scales.push_back(std::bit_cast<float>(static_cast<uint32_t>(packed)));
                 }
                 scales.require_finite(std::as_bytes(std::span(rows.scales)), DType::f32);
               });
}

}  // namespace moraine::schemes
