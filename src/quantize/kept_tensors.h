#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "quantize/smoothing.h"
#include "quantize/source_model.h"

namespace moraine {

// A tensor that is not quantised, and has not been read yet.
struct KeptTensor {
  std::string name;
  DType dtype = DType::f32;
  TensorShape shape;
  std::function<std::vector<std::byte>(Range rows)> read;  // from any thread
};

// Every tensor of the source that the `written` tensors do not stand for, whether or not the model reads it.
// So encoders, draft heads and whatever a family's ops hold come along. Each is copied, unless smoothing
// changed it or it is a layer in FP8 or four bits, which ModelSlim cannot describe. That becomes bf16.
std::vector<KeptTensor> kept_tensors(SourceModel& source, const std::set<std::string>& written,
                                     const ChangedVectors& changed);

}  // namespace moraine
