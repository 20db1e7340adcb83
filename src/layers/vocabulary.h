#pragma once

#include <vector>

#include "checkpoint/config.h"
#include "layers/scope.h"

namespace moraine {

// The two ends of a decoder: the embedding and the output head, which are one matrix where they can be.
class Vocabulary {
 public:
  Vocabulary(const Scope& root, const Config& config);

  Value embed() { return graph_.embed(table_); }
  Value logits(Value hidden);

 private:
  GraphBuilder& graph_;
  MatrixId table_;
  std::vector<MatrixId> head_;
};

}  // namespace moraine
