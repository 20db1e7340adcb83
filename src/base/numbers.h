#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <type_traits>

namespace moraine {

template <std::integral T>
constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <std::integral T>
constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

// The indices from `begin` up to, but without, `end`.
struct Range {
  int begin = 0;
  int end = 0;

  constexpr int size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

// "1.25 GiB"
std::string format_bytes(int64_t bytes);

}  // namespace moraine
