#pragma once

#include <cstdint>

#include "graph/ops/op.h"

namespace moraine::op {

// the ids of the token and of those before it, the latest first -> for each head, the row of the table that
// the hash of its n-gram names. An n-gram reaches back neither past a separator nor past the start, and is
// filled up with separators.
struct NgramEmbed {
  static constexpr Traits kTraits{.name = "ngram_embed", .needs_every_token = true};

  struct Head {
    int length = 2;
    Range rows;  // of the table
  };

  MatrixId table = 0;
  std::vector<Head> heads;
  std::vector<int64_t> multipliers;  // for each id
  int separator = 0;

  // Hashing is exact, so kernels on the host use this too.
  int row_of(const Head& head, const float* ids, int position) const;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

}  // namespace moraine::op
