#pragma once

#include <vector>

#include "checkpoint/config.h"
#include "layers/scope.h"

namespace moraine {

// Looks each token up in a further embedding table, beside the vocabulary's own.
Value embedding(const Scope& scope, int vocab_size, int width);

// The two ends of a decoder: the embedding and the output head, which are one matrix where they can be.
class Vocabulary {
 public:
  Vocabulary(const Scope& root, const Config& config);

  // For a checkpoint whose embedding is in `body`.
  Vocabulary(const Scope& root, const Scope& body, const Config& config, bool is_tied);

  // For the draft head in `layer`, whose graph borrows the target's matrices.
  Vocabulary(const Vocabulary& target, const Scope& layer);

  Value embed();

  // The logits are gathered on the first rank of a replica only.
  Value logits(Value hidden);

 private:
  // This rank's tokens of a matrix that has been through the recipe.
  std::vector<MatrixId> add_own_rows(std::vector<Matrix> pieces);

  Scope root_;
  Split tokens_;
  Matrix stored_table_;
  Matrix stored_head_;
  MatrixId table_;
  std::vector<MatrixId> head_;
};

}  // namespace moraine
