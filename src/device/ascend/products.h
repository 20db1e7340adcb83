#pragma once

#include <optional>

#include "device/ascend/weights.h"

// Products with matrices in 16 bits or int8. Each quantises its own inputs.
namespace moraine::ascend {

void linear(Queue& queue, const View& x, const MatrixStack& matrix, const View& y);

// [tokens, heads, inputs] -> [tokens, heads, outputs], with a matrix of floats for each head.
void linear_by_head(Queue& queue, const View& x, const MatrixStack& matrices, const View& y);

// Rows that are sorted by expert. Any after the last expert's are left alone.
struct ExpertRows {
  View x;
  View ends;                   // of each expert's rows, as int64
  std::optional<View> scales;  // if x is int8 already
};

void linear_by_expert(Queue& queue, const ExpertRows& rows, const MatrixStack& matrices, const View& y);

// Whether a dispatcher may do the quantising.
bool takes_plain_codes(const MatrixStack& matrices);

}  // namespace moraine::ascend
