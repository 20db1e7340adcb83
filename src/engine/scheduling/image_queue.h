#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "engine/execution/image_inputs.h"
#include "engine/sequence.h"

namespace moraine {

// Holds a replica's new sequences back until their images are encoded. That happens a part at a time between
// steps, so that others go on meanwhile. A step still encodes what it finds missing: images that the encoder
// cache has no room for, and those of a prompt that is computed again.
class ImageQueue {
 public:
  explicit ImageQueue(EncoderCacheManager& cache) : cache_(cache) {}

  // Images within the first `num_cached_tokens` need no encoding.
  void add(std::shared_ptr<Sequence> sequence, int num_cached_tokens);

  // Ignores an id that is not here.
  void remove(RequestId id);

  // Gives up those that wait.
  std::vector<std::shared_ptr<Sequence>> clear();

  // Those that have waited, and whose images are there.
  std::vector<std::shared_ptr<Sequence>> take_ready();

  // For the oldest that waits. None while the cache is full of images that steps have yet to read.
  std::optional<EncodePart> next_part();

  int num_waiting() const { return static_cast<int>(waiting_.size()); }

 private:
  struct Entry {
    std::shared_ptr<Sequence> sequence;
    std::vector<NamedImage> images;
  };

  const NamedImage* first_missing(const Entry& entry) const;

  EncoderCacheManager& cache_;
  std::list<Entry> waiting_;
  std::list<Entry> taken_;  // until their prompts are done
};

}  // namespace moraine
