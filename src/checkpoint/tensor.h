#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "base/numbers.h"

namespace moraine {

// The types of the safetensors format whose elements are whole bytes.
enum class DType {
  f32,
  bf16,
  f16,
  f64,
  fp8,
  fp8_e5m2,
  fp8_e8m0,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  boolean
};

std::optional<DType> parse_dtype(std::string_view name);
std::string_view dtype_name(DType dtype);  // as safetensors spells it: "BF16"
int dtype_bytes(DType dtype);

// A power of two, as the byte of its biased exponent.
struct PowerOfTwo {
  uint8_t bits;

  PowerOfTwo() = default;
  explicit PowerOfTwo(float value) : bits(static_cast<uint8_t>(std::bit_cast<uint32_t>(value) >> 23)) {}

  // The lowest, 2^-127, is no normal float and gives zero.
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 23); }
};

std::vector<float> to_floats(std::span<const std::byte> elements, DType dtype);

// Whether there is no NaN and no infinity among them.
bool all_finite(std::span<const std::byte> elements, DType dtype);

using TensorShape = std::vector<int64_t>;

// Where a tensor lies in a file. Its rows are the entries of its first dimension. Reading a value that is not
// finite throws an Error, since rounding to integers or choosing experts could hide it for good.
struct Tensor {
  std::string name;
  DType dtype = DType::f32;
  TensorShape shape;
  std::shared_ptr<const File> file;  // null in a stand-in, which cannot be read
  int64_t offset = 0;

  bool is_stored() const { return file != nullptr; }
  Range all_rows() const { return {0, shape.empty() ? 1 : static_cast<int>(shape.front())}; }
  int64_t row_bytes() const;

  // The bytes as stored, seen as elements of type T.
  template <typename T = std::byte>
  std::vector<T> read(Range rows) const {
    std::vector<T> elements(rows.size() * row_bytes() / sizeof(T));
    read_into(rows.begin, std::as_writable_bytes(std::span(elements)));
    return elements;
  }

  std::vector<float> read_floats(Range rows) const { return to_floats(read(rows), dtype); }
  std::vector<float> read_floats() const { return read_floats(all_rows()); }
  std::vector<int64_t> read_integers() const;  // of an I32 or I64 tensor

  // For a caller that judges the values itself.
  std::vector<std::byte> read_unchecked(Range rows) const;
  std::vector<float> read_floats_unchecked() const;

  void require_finite(std::span<const std::byte> elements, DType as) const;

  // Row `index`, as a tensor of one dimension less.
  Tensor entry(int index) const;

 private:
  void read_into(int first_row, std::span<std::byte> out) const;
};

}  // namespace moraine
