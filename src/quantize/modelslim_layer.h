#pragma once

#include <vector>

#include "quantize/calibration.h"
#include "quantize/source_model.h"
#include "quantize/tensor_writer.h"

namespace moraine {

// A layer, and how it is to be stored.
struct ModelSlimLayer {
  const SourceLayer& source;
  const ChannelStatistics* inputs = nullptr;  // W8A8 needs them; 4-bit rounding uses them if they are there
  bool runs_in_bf16 = false;                  // the model's dtype decides that of deq_scale

  // What these outputs add to each of the layer's tensors. The first of them is even.
  std::vector<TensorPiece> encode(Range outputs) const;
};

}  // namespace moraine
