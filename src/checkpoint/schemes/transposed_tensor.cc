#include "checkpoint/schemes/transposed_tensor.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <mutex>

#include "base/error.h"

namespace moraine::schemes {

// Some columns, row after row.
struct TensorStrip {
  std::mutex mutex;  // until it is read
  std::vector<std::byte> bytes;
};

namespace {

std::vector<std::byte> read_strip(const Tensor& table, Range columns) {
  const int64_t size = dtype_bytes(table.dtype);
  const int64_t stride = table.row_bytes();
  const int64_t width = columns.size() * size;
  std::vector<std::byte> strip(table.shape[0] * width);
  const size_t piece = width == stride ? strip.size() : width;
  for (size_t row = 0; row * piece < strip.size(); ++row) {
    table.file->read(table.offset + row * stride + columns.begin * size,
                     std::span(strip).subspan(row * piece, piece));
  }
  table.require_finite(strip, table.dtype);
  return strip;
}

// Each thread holds on to its latest strips, which are as many as a layer has tensors. Nothing else does, so
// a strip is freed once all have moved on.
void keep_for_this_thread(const std::shared_ptr<TensorStrip>& strip) {
  thread_local std::array<std::shared_ptr<TensorStrip>, 3> latest;
  auto* place = std::find(latest.begin(), latest.end() - 1, strip);
  *place = strip;
  std::rotate(latest.begin(), place, place + 1);
}

template <size_t kSize>
void copy_columns(const std::byte* from, int64_t stride, int64_t height, int num_columns, std::byte* to) {
  for (int64_t row = 0; row < height; ++row) {
    for (int column = 0; column < num_columns; ++column) {
      std::memcpy(to + (column * height + row) * kSize, from + row * stride + column * kSize, kSize);
    }
  }
}

}  // namespace

struct TransposedTensor::Strips {
  std::mutex mutex;
  std::map<int, std::weak_ptr<TensorStrip>> by_first_column;

  std::shared_ptr<TensorStrip> at(int first_column) {
    const std::scoped_lock lock(mutex);
    std::shared_ptr<TensorStrip> strip = by_first_column[first_column].lock();
    if (!strip) by_first_column[first_column] = strip = std::make_shared<TensorStrip>();
    return strip;
  }
};

TransposedTensor::TransposedTensor(Tensor tensor)
    : tensor_(std::move(tensor)), strips_(std::make_shared<Strips>()) {}

void TransposedTensor::read_into(Range columns, std::span<std::byte> out) const {
  if (!tensor_.is_stored()) throw Error("{} cannot be read, as it is missing or damaged", tensor_.name);
  const int64_t size = dtype_bytes(tensor_.dtype);
  const int64_t height = tensor_.shape[0];
  const int width = std::max<int>(kStripBytes / (height * size), kLeastStripColumns);
  for (int first = columns.begin / width * width; first < columns.end; first += width) {
    const Range held{first, std::min<int>(first + width, tensor_.shape[1])};
    const std::shared_ptr<TensorStrip> strip = strips_->at(first);
    if (const std::scoped_lock lock(strip->mutex); strip->bytes.empty()) {
      strip->bytes = read_strip(tensor_, held);
    }
    keep_for_this_thread(strip);
    const Range wanted = overlap(columns, held);
    (size == 2 ? copy_columns<2> : copy_columns<4>)(&strip->bytes[(wanted.begin - first) * size],
                                                    held.size() * size, height, wanted.size(),
                                                    &out[(wanted.begin - columns.begin) * height * size]);
  }
}

}  // namespace moraine::schemes
