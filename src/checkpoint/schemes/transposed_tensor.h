#pragma once

#include <memory>
#include <span>
#include <vector>

#include "checkpoint/tensor.h"

namespace moraine::schemes {

// The columns of a stored table, whose elements have two or four bytes, as rows. A few columns lie all over
// the file, so it is read in wide strips, which the threads that read them share.
class TransposedTensor {
 public:
  static constexpr int64_t kStripBytes = 2 << 20;
  static constexpr int kLeastStripColumns = 128;

  explicit TransposedTensor(Tensor tensor);

  const Tensor& tensor() const { return tensor_; }

  // Safe to call from many threads.
  template <typename T>
  std::vector<T> read(Range columns) const {
    std::vector<T> elements(columns.size() * tensor_.shape[0] * dtype_bytes(tensor_.dtype) / sizeof(T));
    read_into(columns, std::as_writable_bytes(std::span(elements)));
    return elements;
  }

 private:
  struct Strips;

  void read_into(Range columns, std::span<std::byte> out) const;

  Tensor tensor_;
  std::shared_ptr<Strips> strips_;
};

}  // namespace moraine::schemes
