#pragma once

#include <map>
#include <vector>

#include "engine/execution/worker_io.h"
#include "models/image_encoder.h"

namespace moraine {

// A rank's vision encoder, and the images that it has encoded. Rank 0 says which to keep.
class EncoderCache {
 public:
  EncoderCache(Device& device, const VisionEncoder& encoder, const ImageSettings& settings, int max_tokens);

  // Throws an Error for an image that embeddings_for() would fail on. There that would cost all requests
  // their step, and leave other ranks waiting in an exchange.
  void check(const Image& image) const;

  // Returns whether the image is done.
  bool encode(const EncodePart& part);

  // Encodes what is new. Returns the step's image embeddings, valid until the next call.
  Binding embeddings_for(const WorkerInput& input);

 private:
  void keep_only(std::span<const Digest> digests);
  std::vector<float> patches_of(const Image& image) const;

  const VisionEncoder& model_;
  ImageSettings settings_;
  int max_tokens_;
  ImageEncoder encoder_;
  std::map<Digest, std::vector<float>> encoded_;
  std::vector<float> rows_;
  std::vector<int> row_of_token_;
};

}  // namespace moraine
