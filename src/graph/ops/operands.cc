#include "graph/ops/operands.h"

#include "base/error.h"

namespace moraine {

const ValueType& Operands::any(int index) const {
  if (index >= size()) reject(fmt::format("input {} is missing", index));
  return graph.type(inputs_[index]);
}

ValueType Operands::of_kind(int index, ValueType::Kind kind) const {
  if (any(index).kind != kind) reject(fmt::format("input {} is of the wrong kind", index));
  return any(index);
}

ValueType Operands::floats(int index) const {
  const ValueType type = of_kind(index, ValueType::Kind::floats);
  if (type.element != DType::f32) {
    reject(fmt::format("input {} is {}, expected F32", index, dtype_name(type.element)));
  }
  return type;
}

const CacheSpec& Operands::rows_cache(CacheId cache) const {
  if (!graph.caches.at(cache).holds_rows) reject("its cache does not hold plain rows");
  return graph.caches[cache];
}

void Operands::expect(std::string_view what, int actual, int expected) const {
  if (actual != expected) reject(fmt::format("{} is {}, expected {}", what, actual, expected));
}

void Operands::expect_multiple(std::string_view what, int actual, int divisor) const {
  if (actual <= 0 || actual % divisor != 0) {
    reject(fmt::format("{} is {}, expected a multiple of {}", what, actual, divisor));
  }
}

void Operands::expect_at_most(std::string_view what, int actual, int most) const {
  if (actual < 1 || actual > most) reject(fmt::format("{} is {}, expected 1 to {}", what, actual, most));
}

void Operands::expect_size(const Vector& vector, int size) const {
  expect("the size of " + vector.name, vector.size, size);
}

void Operands::expect_norm(const Norm& norm, int width) const {
  expect_size(norm.gain, width);
  if (norm.bias) expect_size(*norm.bias, width);
}

void Operands::reject(std::string_view complaint) const { throw Error("{}: {}", op_, complaint); }

}  // namespace moraine
