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
  constexpr bool contains(int index) const { return index >= begin && index < end; }
  constexpr Range operator+(int offset) const { return {begin + offset, end + offset}; }
  constexpr Range operator*(int factor) const { return {begin * factor, end * factor}; }
  bool operator==(const Range&) const = default;
};

// Its size is zero or less if they have nothing in common.
constexpr Range overlap(Range a, Range b) {
  return {a.begin > b.begin ? a.begin : b.begin, a.end < b.end ? a.end : b.end};
}

// Part `index` of `whole` cut into `count` parts whose sizes differ by one at most.
constexpr Range share(Range whole, int index, int count) {
  const auto cut = [&](int64_t part) { return whole.begin + static_cast<int>(whole.size() * part / count); };
  return {cut(index), cut(index + 1)};
}

// "1.25 GiB"
std::string format_bytes(int64_t bytes);

}  // namespace moraine
