#include "checkpoint/tensor.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/floats.h"

namespace moraine {
namespace {

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  int bytes;
};

constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {DType::f32, "F32", 4},
    {DType::bf16, "BF16", 2},
    {DType::f16, "F16", 2},
    {DType::f64, "F64", 8},
    {DType::fp8, "F8_E4M3", 1},
    {DType::fp8_e5m2, "F8_E5M2", 1},
    {DType::fp8_e8m0, "F8_E8M0", 1},
    {DType::i8, "I8", 1},
    {DType::i16, "I16", 2},
    {DType::i32, "I32", 4},
    {DType::i64, "I64", 8},
    {DType::u8, "U8", 1},
    {DType::u16, "U16", 2},
    {DType::u32, "U32", 4},
    {DType::u64, "U64", 8},
    {DType::boolean, "BOOL", 1},
});

const DTypeInfo& info(DType dtype) { return *std::ranges::find(kDTypes, dtype, &DTypeInfo::dtype); }

template <typename T>
std::vector<float> widen(std::span<const std::byte> elements) {
  std::vector<float> floats(elements.size() / sizeof(T));
  for (size_t i = 0; i < floats.size(); ++i) {
    T element;
    std::memcpy(&element, &elements[i * sizeof(T)], sizeof(T));
    floats[i] = static_cast<float>(element);
  }
  return floats;
}

// Without a branch, so that it is vectorised.
template <typename Bits>
bool none_has_all_of(std::span<const std::byte> elements, Bits mask) {
  Bits found = 0;
  for (size_t i = 0; i < elements.size() / sizeof(Bits); ++i) {
    Bits element;
    std::memcpy(&element, &elements[i * sizeof(Bits)], sizeof(Bits));
    found |= static_cast<Bits>((element & mask) == mask ? ~Bits{0} : 0);
  }
  return found == 0;
}

}  // namespace

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kDTypes, name, &DTypeInfo::name);
  return found == kDTypes.end() ? std::nullopt : std::optional(found->dtype);
}

std::string_view dtype_name(DType dtype) { return info(dtype).name; }

int dtype_bytes(DType dtype) { return info(dtype).bytes; }

std::vector<float> to_floats(std::span<const std::byte> elements, DType dtype) {
  switch (dtype) {
    case DType::f32: return widen<float>(elements);
    case DType::bf16: return widen<BFloat16>(elements);
    case DType::f16: return widen<Float16>(elements);
    case DType::f64: return widen<double>(elements);
    case DType::fp8: return widen<Float8>(elements);
    case DType::fp8_e8m0: return widen<PowerOfTwo>(elements);
    case DType::i8: return widen<int8_t>(elements);
    case DType::i16: return widen<int16_t>(elements);
    case DType::i32: return widen<int32_t>(elements);
    case DType::i64: return widen<int64_t>(elements);
    default: throw Error("{} values cannot be read as floats", dtype_name(dtype));
  }
}

bool all_finite(std::span<const std::byte> elements, DType dtype) {
  switch (dtype) {
    case DType::f64: return none_has_all_of<uint64_t>(elements, uint64_t{0x7ff} << 52);
    case DType::f32: return none_has_all_of<uint32_t>(elements, 0x7f800000);
    case DType::bf16: return none_has_all_of<uint16_t>(elements, 0x7f80);
    case DType::f16: return none_has_all_of<uint16_t>(elements, 0x7c00);
    case DType::fp8: return none_has_all_of<uint8_t>(elements, 0x7f);
    case DType::fp8_e5m2: return none_has_all_of<uint8_t>(elements, 0x7c);
    case DType::fp8_e8m0: return none_has_all_of<uint8_t>(elements, 0xff);
    default: return true;
  }
}

int64_t Tensor::row_bytes() const {
  int64_t bytes = dtype_bytes(dtype);
  for (size_t axis = 1; axis < shape.size(); ++axis) bytes *= shape[axis];
  return bytes;
}

Tensor Tensor::entry(int index) const {
  return {name, dtype, {shape.begin() + 1, shape.end()}, file, offset + index * row_bytes()};
}

void Tensor::read_into(int first_row, std::span<std::byte> out) const {
  if (!is_stored()) throw Error("{} cannot be read: it is missing or malformed", name);
  file->read(offset + first_row * row_bytes(), out);
  require_finite(out, dtype);
}

std::vector<int64_t> Tensor::read_integers() const {
  if (dtype == DType::i64) return read<int64_t>(all_rows());
  const std::vector<int32_t> narrow = read<int32_t>(all_rows());
  return {narrow.begin(), narrow.end()};
}

std::vector<std::byte> Tensor::read_unchecked(Range rows) const {
  std::vector<std::byte> elements(rows.size() * row_bytes());
  file->read(offset + rows.begin * row_bytes(), elements);
  return elements;
}

std::vector<float> Tensor::read_floats_unchecked() const {
  return to_floats(read_unchecked(all_rows()), dtype);
}

void Tensor::require_finite(std::span<const std::byte> elements, DType as) const {
  if (all_finite(elements, as)) return;
  throw Error("{} in {} has a value that is not finite (NaN or infinity); download or export the model again",
              name, file->path().filename().string());
}

}  // namespace moraine
