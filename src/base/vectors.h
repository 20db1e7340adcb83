#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

namespace moraine {

template <typename T>
std::vector<std::byte> to_bytes(const std::vector<T>& values) {
  const std::span bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

// Of an even count, the higher of the two in the middle. NaN counts as the highest.
inline float median(std::vector<float> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle,
                           [](float a, float b) { return std::isnan(b) ? !std::isnan(a) : a < b; });
  return *middle;
}

}  // namespace moraine
