#pragma once

#include <acl/acl.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

// The inner loops, on the host's memory. Strides count elements.
namespace moraine::simulator {

using Floats = std::vector<float>;
using Ints = std::vector<int64_t>;

// 0 for a type that the stand-in lacks.
int64_t size_of(aclDataType type);
inline bool is_float(aclDataType type) {
  return type == ACL_FLOAT || type == ACL_FLOAT16 || type == ACL_BF16;
}

// T is float, int64_t or, for int8 products, int16_t. A float becomes an integer by truncation, and NaN 0.
template <class T>
void widen(aclDataType type, const std::byte* from, int64_t stride, std::span<T> to);
template <class T>
void narrow(std::span<const T> from, aclDataType type, std::byte* to, int64_t stride);

// Leaves the values that `type` would hold.
void round_to(aclDataType type, std::span<float> values);

// To nearest, ties to even, saturating. NaN gives 0.
float round_to_int8(float value);

// Replaces a row by int8 values that use the whole range, and returns their scale.
float quantize_row(std::span<float> row);

void softmax(std::span<float> row);

// The indices of the `count` largest values, in order. NaN is the largest, and the first of equals wins.
Ints largest(std::span<const float> values, int64_t count);

// out[i * out_stride + j] is the sum over k of a[i][k] * b[j][k], in an order that depends only on `depth`.
void dot_rows(const float* a, int64_t a_rows, const float* b, int64_t b_rows, int64_t depth, float* out,
              int64_t out_stride);
void dot_rows(const int16_t* a, int64_t a_rows, const int16_t* b, int64_t b_rows, int64_t depth, int64_t* out,
              int64_t out_stride);

// Adds to `sum` a row of `rows` for each weight.
void add_weighted(std::span<const float> weights, const float* rows, std::span<float> sum);

}  // namespace moraine::simulator
