#pragma once

#include <concepts>
#include <optional>
#include <vector>

#include "checkpoint/matrix.h"
#include "graph/value.h"

// What the definition of an op is made of. An op is a struct of its settings, with
//
//   kTraits     what passes and devices must know of it
//   infer()     the types of its outputs; it checks those of its inputs, so that kernels can trust them
//
// and one of
//
//   evaluate()  one row of its first output, in plain scalar code: the oracle for every kernel
//   expand()    the same work in simpler ops, for a device that does not keep it whole
//
// An exchange has neither. Matrices that an op multiplies by are its `matrix` or `matrices`, and one that it
// looks rows up in is its `table`.
namespace moraine {

class Operands;
class Evaluation;
class GraphBuilder;
struct Graph;

struct Traits {
  const char* name;

  // It mixes rows, or reads what a step has for each token. So it cannot run on the outputs' rows alone.
  bool needs_every_token = false;

  // It reads what the op before it may have cached for other tokens, so the two cannot go row by row
  // together.
  bool reads_cache = false;

  bool is_exchange = false;  // between ranks
};

using Row = std::vector<float>;

// x / sqrt(mean(x^2) + epsilon) * gain + bias
struct Norm {
  Vector gain;
  std::optional<Vector> bias;
  float epsilon = 0;
  bool centered = false;  // x loses its mean first, which makes it a LayerNorm
};

template <typename Op>
concept CompoundOp = requires { &Op::expand; };

}  // namespace moraine
