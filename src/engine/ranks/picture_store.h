#pragma once

#include <map>
#include <span>
#include <vector>

#include "engine/ranks/orders.h"
#include "image/settings.h"
#include "models/picture_encoder.h"

namespace moraine {

// A rank's encoder, and the pictures that it has encoded. The front says which to keep.
class PictureStore {
 public:
  PictureStore(Device& device, const Model& model, const PictureSettings& settings, int max_tokens);

  // Encodes what is new. Returns Step::picture_rows, valid until the next call.
  std::span<const float* const> rows_for(const Batch& batch);

 private:
  PictureSettings settings_;
  int64_t row_width_;
  PictureEncoder encoder_;
  std::map<PictureDigest, std::vector<float>> encoded_;
  std::vector<const float*> rows_;
};

}  // namespace moraine
