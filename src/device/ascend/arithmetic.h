#pragma once

#include <optional>

#include "device/ascend/queue.h"

// The small operators that stages are put together from. An input may be any view; an output is contiguous,
// but for that of copy().
namespace moraine::ascend {

inline constexpr int8_t kKeepType = 0;  // how the cube unit multiplies

void copy(Queue& queue, const View& from, const View& to);

// These return a temporary; cast() only if the type differs.
View contiguous(Queue& queue, const View& x);
View cast(Queue& queue, const View& x, aclDataType type);
View take_rows(Queue& queue, const View& x, const View& indices);

void take_rows(Queue& queue, const View& x, const View& indices, const View& y);

// The second input is broadcast, and the first may be the output.
void add(Queue& queue, const View& x, const View& addend, const View& y);
void multiply(Queue& queue, const View& x, const View& factors, const View& y);
void scale(Queue& queue, const View& x, float factor, const View& y);

struct NormWeights {
  View gain;
  std::optional<View> bias;
  double epsilon = 0;
  bool centered = false;
};

// Over the last dimension.
void norm(Queue& queue, const View& x, const NormWeights& weights, const View& y);
void add_and_norm(Queue& queue, const View& x, const View& update, const NormWeights& weights, const View& y,
                  const View& sum);

}  // namespace moraine::ascend
