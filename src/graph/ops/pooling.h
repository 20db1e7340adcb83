#pragma once

#include <optional>
#include <span>

#include "base/token.h"
#include "checkpoint/pooling_mode.h"
#include "graph/ops/op.h"

// The two ends of a model that takes each sequence whole, in one step.
namespace moraine::op {

// -> the table's row for each token's position
struct EmbedPosition {
  static constexpr Traits kTraits{.name = "embed_position", .needs_every_token = true};
  MatrixId table = 0;
  // If set, this token has the row of its own id, and the others count on from there, as in RoBERTa.
  std::optional<Token> padding;

  // For the last of a sequence's `tokens` so far. It is exact, so kernels on the host use this too.
  int row_of(std::span<const Token> tokens) const;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// -> the table's row that an input of integers names for each token, or its first where that has no row
struct EmbedInput {
  static constexpr Traits kTraits{.name = "embed_input", .needs_every_token = true};
  MatrixId table = 0;
  InputId input = 0;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x -> for each output of the step, one row for those from there to the end of its sequence. In a weighted
// mean a token counts as its position plus one.
struct PoolSequence {
  static constexpr Traits kTraits{.name = "pool_sequence", .needs_every_token = true};
  PoolingMode mode = PoolingMode::mean;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

}  // namespace moraine::op
