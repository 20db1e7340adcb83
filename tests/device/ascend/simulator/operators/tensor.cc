#include "device/ascend/simulator/operators/tensor.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "device/ascend/simulator/runtime/memory.h"

namespace moraine::simulator {
namespace {

// A tensor as evenly strided runs of elements.
struct Runs {
  Ints offsets{0};  // in bytes
  int64_t length = 1;
  int64_t stride = 1;

  Runs(const Tensor& tensor, bool as_one) {
    if (as_one || tensor.count() == 0) {
      length = tensor.count();
      return;
    }
    length = tensor.shape.back();
    stride = tensor.strides.back();
    for (int64_t dim = 0; dim + 1 < tensor.rank(); ++dim) {
      const int64_t step = tensor.strides[dim] * size_of(tensor.type);
      for (const int64_t outer : std::exchange(offsets, {})) {
        for (int64_t i = 0; i < tensor.shape[dim]; ++i) offsets.push_back(outer + i * step);
      }
    }
  }
  explicit Runs(const Tensor& tensor) : Runs(tensor, tensor.is_contiguous()) {}
};

template <class T>
std::vector<T> read_values(const Tensor& tensor) {
  if (!tensor) return {};
  std::vector<T> values(tensor.count());
  const Runs runs(tensor);
  const std::byte* bytes = tensor.bytes();
  for (size_t i = 0; i < runs.offsets.size(); ++i) {
    widen(tensor.type, bytes + runs.offsets[i], runs.stride,
          std::span(values).subspan(i * runs.length, runs.length));
  }
  return values;
}

template <class T>
void write_values(const Tensor& tensor, std::span<const T> values) {
  if (!tensor) return;
  if (std::ssize(values) != tensor.count()) throw std::logic_error("a result does not fit its tensor");
  const Runs runs(tensor);
  std::byte* bytes = tensor.bytes();
  for (size_t i = 0; i < runs.offsets.size(); ++i) {
    narrow(values.subspan(i * runs.length, runs.length), tensor.type, bytes + runs.offsets[i], runs.stride);
  }
}

using Interval = std::pair<const std::byte*, const std::byte*>;

std::vector<Interval> intervals(const Tensor& tensor) {
  const Runs runs(tensor);
  const int64_t size = size_of(tensor.type);
  const int64_t pieces = runs.stride == 1 ? 1 : runs.length;
  std::vector<Interval> found;
  for (const int64_t offset : runs.offsets) {
    for (int64_t i = 0; i < pieces; ++i) {
      const std::byte* start = tensor.address + offset + i * runs.stride * size;
      found.emplace_back(start, start + runs.length / pieces * size);
    }
  }
  std::sort(found.begin(), found.end());
  return found;
}

}  // namespace

int64_t product_of(const Dims& dims) {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies());
}

Dims contiguous_strides(const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (int64_t dim = std::ssize(shape) - 1; dim > 0; --dim) strides[dim - 1] = strides[dim] * shape[dim];
  return strides;
}

Dims broadcast(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Dims shape = a;
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& size = shape[a.size() - b.size() + i];
    REQUIRE(size == b[i] || size == 1 || b[i] == 1, "the shapes ", a, " and ", b, " do not broadcast");
    if (size == 1) size = b[i];
  }
  return shape;
}

Dims with(Dims dims, int64_t axis, int64_t size) {
  dims[axis < 0 ? axis + std::ssize(dims) : axis] = size;
  return dims;
}

Ints count_to(int64_t count) {
  Ints numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

int64_t Tensor::axis(int64_t dim) const {
  REQUIRE(dim >= -rank() && dim < rank(), name, " of shape ", shape, " has no dimension ", dim);
  return dim < 0 ? dim + rank() : dim;
}

int64_t Tensor::count() const { return product_of(shape); }

int64_t Tensor::span_bytes() const {
  int64_t last = 0;
  for (int64_t dim = 0; dim < rank(); ++dim) last += (shape[dim] - 1) * strides[dim];
  return count() == 0 ? 0 : (last + 1) * size_of(type);
}

bool Tensor::is_contiguous() const {
  int64_t stride = 1;
  for (int64_t dim = rank() - 1; dim >= 0; stride *= shape[dim--]) {
    if (shape[dim] != 1 && strides[dim] != stride) return count() == 0;
  }
  return true;
}

Tensor Tensor::at(int64_t index) const {
  if (!*this) return {};
  return {type,
          {shape.begin() + 1, shape.end()},
          {strides.begin() + 1, strides.end()},
          address + index * strides[0] * size_of(type),
          name};
}

Tensor Tensor::rows(int64_t begin, int64_t end) const {
  if (!*this) return {};
  return {type, with(shape, 0, end - begin), strides, address + begin * strides[0] * size_of(type), name};
}

Tensor Tensor::transposed(int64_t a, int64_t b) const {
  if (!*this) return {};
  Tensor view = *this;
  std::swap(view.shape[axis(a)], view.shape[axis(b)]);
  std::swap(view.strides[axis(a)], view.strides[axis(b)]);
  return view;
}

Tensor Tensor::reshaped(Dims dims) const {
  Dims steps = contiguous_strides(dims);
  return {type, std::move(dims), std::move(steps), address, name};
}

Tensor Tensor::broadcast_to(const Dims& dims) const {
  if (!*this) return {};
  REQUIRE(broadcast(shape, dims) == dims, name, " of shape ", shape, " does not broadcast to ", dims);
  Tensor view{type, dims, Dims(dims.size()), address, name};
  for (int64_t dim = 0; dim < rank(); ++dim) {
    if (shape[dim] != 1) view.strides[view.rank() - rank() + dim] = strides[dim];
  }
  return view;
}

const Tensor& Tensor::of(Types types) const {
  if (!*this || among(type, types)) return *this;
  std::string allowed;
  for (const aclDataType choice : types) allowed += join({allowed.empty() ? "" : " or ", choice});
  fail(kBadArgument, {name, " must be ", allowed, " here, not ", type});
}

const Tensor& Tensor::ranked(int64_t least, int64_t most) const {
  REQUIRE(!*this || (rank() >= least && rank() <= most), name, " must have ", least,
          least < most ? join({" to ", most}) : "", " dimensions, not the shape ", shape);
  return *this;
}

const Tensor& Tensor::shaped(const Dims& dims) const {
  REQUIRE(!*this || shape == dims, name, " must have the shape ", dims, ", not ", shape);
  return *this;
}

const Tensor& Tensor::contiguous() const {
  REQUIRE(is_contiguous(), name, " must be contiguous, but its shape ", shape, " has the strides ", strides);
  return *this;
}

const Tensor& Tensor::contiguous_or_transposed() const {
  return transposed(-1, -2).is_contiguous() ? *this : contiguous();
}

const Tensor& Tensor::not_empty() const {
  REQUIRE(count() > 0, name, " must not be empty");
  return *this;
}

std::byte* Tensor::bytes() const { return device_bytes(address, span_bytes(), name); }
Floats Tensor::floats() const { return read_values<float>(*this); }
Ints Tensor::ints() const { return read_values<int64_t>(*this); }
void Tensor::store(const Floats& values) const { write_values<float>(*this, values); }
void Tensor::store(const Ints& values) const { write_values<int64_t>(*this, values); }

Ints Tensor::indices(int64_t limit) const {
  Ints values = ints();
  for (const int64_t value : values) {
    REQUIRE(value >= 0 && value < limit, name, " holds ", value, ", which is outside [0, ", limit, ")");
  }
  return values;
}

bool overlap(const Tensor& a, const Tensor& b) {
  if (std::max(a.address, b.address) >= std::min(a.address + a.span_bytes(), b.address + b.span_bytes())) {
    return false;
  }
  // Column slices of one matrix interleave without touching.
  const auto first = intervals(a);
  const auto second = intervals(b);
  for (size_t i = 0, j = 0; i < first.size() && j < second.size();) {
    if (first[i].first < second[j].second && second[j].first < first[i].second) return true;
    ++(first[i].second < second[j].second ? i : j);
  }
  return false;
}

void copy(const Tensor& from, const Tensor& to) {
  if (from.type != to.type) return is_float(from.type) ? to.store(from.floats()) : to.store(from.ints());
  const auto as_row = [](Tensor tensor) {
    tensor.shape.insert(tensor.shape.begin(), 1);
    tensor.strides.insert(tensor.strides.begin(), 0);
    return tensor;
  };
  copy_rows(as_row(from), {0}, as_row(to), {0});
}

void copy_rows(const Tensor& from, const Ints& from_rows, const Tensor& to, const Ints& to_rows) {
  if (from.count() == 0 || to.count() == 0) return;
  const bool as_one = from.at(0).is_contiguous() && to.at(0).is_contiguous();
  const Runs source(from.at(0), as_one);
  const Runs target(to.at(0), as_one);
  const int64_t size = size_of(from.type);
  const int64_t piece = source.stride == 1 && target.stride == 1 ? source.length : 1;
  const std::byte* from_bytes = from.bytes();
  std::byte* to_bytes = to.bytes();
  for (size_t row = 0; row < from_rows.size(); ++row) {
    for (size_t run = 0; run < source.offsets.size(); ++run) {
      const std::byte* in = from_bytes + from_rows[row] * from.strides[0] * size + source.offsets[run];
      std::byte* out = to_bytes + to_rows[row] * to.strides[0] * size + target.offsets[run];
      for (int64_t i = 0; i < source.length; i += piece) {
        std::memmove(out + i * target.stride * size, in + i * source.stride * size, piece * size);
      }
    }
  }
}

}  // namespace moraine::simulator
