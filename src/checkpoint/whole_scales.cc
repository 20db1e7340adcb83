#include "checkpoint/whole_scales.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "base/rounder.h"

namespace moraine {

float unit_of(std::span<const float> scales) {
  constexpr int64_t kLargestGroupSum = 32 * 127 * 8;
  const auto most_units =
      static_cast<float>(std::clamp<int64_t>(INT32_MAX / kLargestGroupSum / std::ssize(scales), 1, INT8_MAX));
  float largest = 0;
  for (const float scale : scales) {
    if (!std::isfinite(scale)) return std::numeric_limits<float>::quiet_NaN();
    largest = std::max(largest, std::abs(scale));
  }
  const float least = std::max(largest / most_units, std::numeric_limits<float>::min());
  const float below = std::ldexp(1.0F, std::ilogb(least));
  return below < least ? 2 * below : below;
}

void round_to_whole_units(std::span<float> scales) {
  const float unit = unit_of(scales);
  for (float& scale : scales) scale = (scale / unit + kRounder - kRounder) * unit;
}

}  // namespace moraine
