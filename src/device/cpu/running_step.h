#pragma once

#include <algorithm>
#include <span>

#include "graph/step.h"

namespace moraine::cpu {

// A step as the stages see it, on its way through a plan.
struct RunningStep {
  RunningStep() = default;
  RunningStep(const Step& step, const BoundInputs& inputs)
      : whole(&step),
        tokens(step.tokens),
        positions(step.positions),
        sequences(step.sequences),
        output_rows(step.output_rows),
        caches(step.caches),
        inputs(inputs) {}

  Range sequence_of(int token) const { return sequences[whole->sequence_of(token)]; }

  int num_rows(Rows rows) const {
    if (rows == Rows::received) return static_cast<int>(received_copies.size());
    return static_cast<int>(rows == Rows::tokens ? tokens.size() : output_rows.size());
  }

  // The rows of a value that are in use for one token.
  Range copies_of(int token, const ValueType& type) const {
    const int count =
        type.rows == Rows::received ? std::min(type.copies, received_copies[token]) : type.copies;
    return Range{0, count} + token * type.copies;
  }

  const Step* whole = nullptr;
  std::span<const Token> tokens;
  std::span<const int> positions;
  std::span<const Range> sequences;
  std::span<const int> output_rows;
  std::span<const BlockTables> caches;
  BoundInputs inputs;

  // Each dispatch sets this: for each received row, how many of its copies are in use.
  std::span<const int> received_copies;
};

}  // namespace moraine::cpu
