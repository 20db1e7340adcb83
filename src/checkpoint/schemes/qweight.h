#pragma once

#include "checkpoint/schemes/packed.h"

// GPTQ and AWQ: w = (qweight - qzeros) * scales, in unsigned fields of 32-bit words. All three tensors have
// the outputs as their last dimension.
namespace moraine::schemes {

enum class QweightFormat {
  gptq,     // qweight is packed along the inputs, and qzeros is stored less one
  gptq_v2,  // qzeros is stored as it is
  awq,      // both are packed along the outputs, the even ones in the low half of a word
};

// The layer's own tensors outrank the bits and the group size that are `stated`.
Matrix qweight_matrix(Layer& layer, QweightFormat packing, PackedIntegers stated);

}  // namespace moraine::schemes
