#include "device/ascend/cann/view.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "base/floats.h"

namespace moraine::ascend {
namespace {

Shape contiguous_strides(const Shape& shape, int64_t last) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), last, std::multiplies());
  return strides;
}

void with_float_type(aclDataType type, const auto& body) {
  if (type == ACL_BF16) return body(BFloat16());
  return type == ACL_FLOAT16 ? body(Float16()) : body(float());
}

}  // namespace

View::View(std::byte* data, aclDataType type, Shape shape)
    : data(data),
      type(type),
      shape(std::move(shape)),
      strides(contiguous_strides(this->shape, 1)),
      storage(data, data != nullptr ? bytes() : 0) {}

void View::place_at(std::byte* address) { *this = {address, type, shape}; }

bool View::is_contiguous() const { return strides == contiguous_strides(shape, 1); }

int64_t View::count() const { return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()); }

int64_t View::bytes() const { return count() * bytes_of(type); }

View View::narrow(int dim, Range range) const {
  View part = *this;
  part.data += range.begin * strides[dim] * bytes_of(type);
  part.shape[dim] = range.size();
  return part;
}

View View::select(int dim, int index) const { return narrow(dim, {index, index + 1}).unflatten(dim, {}); }

View View::permute(std::initializer_list<int> dims) const {
  View turned = *this;
  std::ranges::transform(dims, turned.shape.begin(), [this](int dim) { return shape[dim]; });
  std::ranges::transform(dims, turned.strides.begin(), [this](int dim) { return strides[dim]; });
  return turned;
}

View View::unflatten(int dim, const Shape& sizes) const {
  const Shape inner = contiguous_strides(sizes, strides[dim]);
  View cut = *this;
  cut.shape.insert(cut.shape.erase(cut.shape.begin() + dim), sizes.begin(), sizes.end());
  cut.strides.insert(cut.strides.erase(cut.strides.begin() + dim), inner.begin(), inner.end());
  return cut;
}

View View::expand(const Shape& sizes) const {
  View wide = *this;
  wide.shape.insert(wide.shape.begin(), sizes.size() - shape.size(), 1);
  wide.strides.insert(wide.strides.begin(), sizes.size() - shape.size(), count());
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (std::exchange(wide.shape[dim], sizes[dim]) != sizes[dim]) wide.strides[dim] = 0;
  }
  return wide;
}

int bytes_of(aclDataType type) {
  switch (type) {
    case ACL_INT8: return 1;
    case ACL_BF16:
    case ACL_FLOAT16: return 2;
    case ACL_INT64: return 8;
    default: return 4;
  }
}

void encode(std::span<const float> values, aclDataType type, std::byte* encoded) {
  with_float_type(type, [&]<typename T>(T) {
    std::ranges::transform(values, reinterpret_cast<T*>(encoded), [](float value) { return T(value); });
  });
}

void decode(const std::byte* encoded, aclDataType type, std::span<float> values) {
  with_float_type(type, [&]<typename T>(T) {
    std::ranges::transform(std::span(reinterpret_cast<const T*>(encoded), values.size()), values.begin(),
                           [](T value) { return static_cast<float>(value); });
  });
}

}  // namespace moraine::ascend
