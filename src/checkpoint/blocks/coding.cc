#include "checkpoint/blocks/coding.h"

#include <bit>

#include "base/floats.h"

namespace moraine {

void dequantize(const CodedBlock& block, const Coding& coding, float* weights) {
  for (int group = 0; group < coding.num_groups(); ++group) {
    float scale = block.scale;
    float minimum = coding.has_minimums() ? block.minimum_scale : 0;
    if (coding.minimums == Coding::Minimums::offsets) minimum *= scale;
    if (coding.factors == Coding::Factors::fp8) {
      scale *= static_cast<float>(std::bit_cast<Float8>(block.factors[group]));
    } else if (coding.factors != Coding::Factors::none) {
      scale *= block.factors[group];
      if (coding.has_minimums()) minimum *= block.minimums[group];
    }
    for (int k = group * coding.group_size; k < (group + 1) * coding.group_size; ++k) {
      const int value =
          coding.book != nullptr ? (*coding.book)[block.codes[k]] : block.codes[k] - coding.zero;
      weights[k] = coding.unit * (scale * static_cast<float>(value) - minimum);
    }
  }
}

}  // namespace moraine
