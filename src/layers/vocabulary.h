#pragma once

#include <vector>

#include "checkpoint/config.h"
#include "layers/scope.h"

namespace moraine {

// The two ends of a decoder: the embedding and the output head, which are one matrix where they can be.
class Vocabulary {
 public:
  Vocabulary(const Scope& root, const Config& config);

  Value embed();

  // Only the first rank of a group gets them.
  Value logits(Value hidden);

 private:
  Scope root_;
  Split tokens_;
  MatrixId table_;
  std::vector<MatrixId> head_;
};

}  // namespace moraine
