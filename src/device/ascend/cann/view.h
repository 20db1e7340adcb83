#pragma once

#include <acl/acl.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

#include "base/numbers.h"

namespace moraine::ascend {

using Shape = std::vector<int64_t>;

// A view of the NPU's memory. The methods are those of PyTorch, and move nothing.
struct View {
  std::byte* data = nullptr;
  aclDataType type = ACL_DT_UNDEFINED;
  Shape shape;
  Shape strides;
  std::span<std::byte> storage;  // the contiguous tensor that it was cut from

  View() = default;
  View(std::byte* data, aclDataType type, Shape shape);

  // For one that was made without an address.
  void place_at(std::byte* address);

  bool is_contiguous() const;
  int rows() const { return static_cast<int>(shape.front()); }
  int width() const { return static_cast<int>(shape.back()); }
  int64_t count() const;
  int64_t bytes() const;  // if it is contiguous

  View narrow(int dim, Range range) const;
  View select(int dim, int index) const;
  View permute(std::initializer_list<int> dims) const;
  View unflatten(int dim, const Shape& sizes) const;
  View expand(const Shape& sizes) const;

  // Of a contiguous one.
  View reshape(Shape sizes) const { return {data, type, std::move(sizes)}; }

  View operator[](Range range) const { return narrow(0, range); }
  View columns(Range range) const { return narrow(static_cast<int>(shape.size()) - 1, range); }
  View heads(int head_dim) const { return unflatten(1, {width() / head_dim, head_dim}); }
};

int bytes_of(aclDataType type);

// Between the host's floats and those of the NPU, which are of `type`.
void encode(std::span<const float> values, aclDataType type, std::byte* encoded);
void decode(const std::byte* encoded, aclDataType type, std::span<float> values);

}  // namespace moraine::ascend
