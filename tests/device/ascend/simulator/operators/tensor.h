#pragma once

#include <initializer_list>

#include "device/ascend/simulator/operators/kernels.h"
#include "device/ascend/simulator/runtime/failure.h"

namespace moraine::simulator {

using Types = std::initializer_list<aclDataType>;
inline constexpr Types kHalves = {ACL_FLOAT16, ACL_BF16};
inline constexpr Types kFloats = {ACL_FLOAT, ACL_FLOAT16, ACL_BF16};
inline constexpr Types kIndices = {ACL_INT32, ACL_INT64};

// A view of device memory, or an optional argument that was left out.
struct Tensor {
  aclDataType type = ACL_DT_UNDEFINED;
  Dims shape;
  Dims strides;
  std::byte* address = nullptr;
  const char* name = "";

  explicit operator bool() const { return type != ACL_DT_UNDEFINED; }
  int64_t rank() const { return std::ssize(shape); }
  // Negative dimensions count from the end. Fails if there is no such dimension.
  int64_t axis(int64_t dim) const;
  int64_t operator[](int64_t dim) const { return shape[axis(dim)]; }
  int64_t count() const;
  int64_t span_bytes() const;
  bool is_contiguous() const;

  Tensor at(int64_t index) const;
  Tensor rows(int64_t begin, int64_t end) const;
  Tensor transposed(int64_t a, int64_t b) const;
  Tensor reshaped(Dims dims) const;  // of a contiguous one
  Tensor broadcast_to(const Dims& dims) const;

  // The rules of an operator's document. Each fails or returns the tensor; an absent one passes them all.
  const Tensor& of(Types types) const;
  const Tensor& ranked(int64_t least, int64_t most) const;
  const Tensor& ranked(int64_t exactly) const { return ranked(exactly, exactly); }
  const Tensor& shaped(const Dims& dims) const;
  const Tensor& like(const Tensor& other) const { return of({other.type}).shaped(other.shape); }
  const Tensor& contiguous() const;
  const Tensor& contiguous_or_transposed() const;
  const Tensor& not_empty() const;

  // Only for tasks that are running. Values are in row-major order, and an absent tensor has none.
  std::byte* bytes() const;
  Floats floats() const;
  Ints ints() const;
  Ints indices(int64_t limit) const;  // fails unless all are in [0, limit)
  void store(const Floats& values) const;
  void store(const Ints& values) const;
};

int64_t product_of(const Dims& dims);
Dims contiguous_strides(const Dims& shape);
Dims broadcast(const Dims& a, const Dims& b);
Dims with(Dims dims, int64_t axis, int64_t size);

// Whether they have a byte in common.
bool overlap(const Tensor& a, const Tensor& b);

// Converts if their types differ.
void copy(const Tensor& from, const Tensor& to);

// For each i, copies the slice from_rows[i] of the first dimension to the slice to_rows[i].
void copy_rows(const Tensor& from, const Ints& from_rows, const Tensor& to, const Ints& to_rows);
Ints count_to(int64_t count);

}  // namespace moraine::simulator
