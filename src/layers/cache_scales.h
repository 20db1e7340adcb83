#pragma once

#include "checkpoint/weights.h"
#include "graph/ops.h"

// fp16 and int16 have more bits than bf16, but a narrow range. What a cache holds comes from a normed vector,
// so the weights alone bound each channel, and a power of two brings that bound into range without rounding
// anything.
namespace moraine {

// For each output, a magnitude that no input can make it exceed. Heads side by side share a norm.
Vector bounds_of(const Norm& norm, int num_heads = 1);
Vector bounds_of(const Matrix& projection, const Norm& input);

// After the first `rotary_dim` channels of each head have been rotated into halves.
Vector rotated_bounds(Vector bounds, int head_dim, int rotary_dim, bool interleaved = false);

// The same where the channels stay in their places.
Vector rotated_bounds(Vector bounds, const op::Rotate& rotation, int rotary_dim);

Vector joined_bounds(Vector first, Vector second);

// Of some of the channels, in this order.
Vector picked_bounds(Vector bounds, std::vector<Range> channels);

CacheQuantization narrow_scales(Vector bounds);

}  // namespace moraine
