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

  // Throws an Error for a picture that rows_for() would fail on. There that would cost all requests their
  // step, and leave other ranks waiting in an exchange.
  void check(const Picture& picture) const;

  // Encodes what is new. Returns Step::picture_rows, valid until the next call.
  std::span<const float* const> rows_for(const Batch& batch);

 private:
  PictureSettings settings_;
  int64_t row_width_;
  int max_tokens_;
  PictureEncoder encoder_;
  bool settings_fit_encoder_;
  std::map<PictureDigest, std::vector<float>> encoded_;
  std::vector<const float*> rows_;
};

}  // namespace moraine
