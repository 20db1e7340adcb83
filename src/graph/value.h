#pragma once

#include <vector>

#include "checkpoint/tensor.h"

namespace moraine {

// An activation: an index into Graph::values.
enum class Value : int {};

using MatrixId = int;  // into Graph::matrices
using CacheId = int;   // into Graph::caches
using StateId = int;   // into Graph::states
using InputId = int;   // into Graph::inputs

// Which tokens of a step a value has rows for. Those received are the ones that came to this rank's experts.
enum class Rows { tokens, outputs, received };

struct ValueType {
  enum class Kind {
    floats,
    codes,          // int8 values and a scale, in a form that is the same on every device
    quantized,      // the inputs of a matrix, in the device's own form
    selection,      // numbers of entries of a cache, ascending, and then -1 for the rest
    routes,         // an expert and a weight
    sorted_routes,  // for each expert, the copies of tokens that go to it
  };

  Kind kind = Kind::floats;
  int width = 0;   // of routes: the number of experts
  int copies = 1;  // rows for each token: top_k from routing to combining
  Rows rows = Rows::tokens;
  DType element = DType::f32;  // of floats

  bool operator==(const ValueType&) const = default;
};

using ValueTypes = std::vector<ValueType>;

}  // namespace moraine
