#include "checkpoint/recipes/rounding.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/floats.h"
#include "base/rounder.h"
#include "checkpoint/whole_scales.h"

// Every weight passes through here while loading, so it is written in vectors of four and in loops of a
// fixed length, which compilers vectorise for any CPU.
namespace moraine {
namespace {

using Four [[gnu::vector_size(16)]] = float;
using Group = std::array<Four, kInt4GroupSize / 4>;

// Weights below this count as zeros, so that no reciprocal overflows.
constexpr float kNegligible = 1e-30F;

// How many steps from zero a group's peak may lie. On Gaussian weights these three leave 3% more error than a
// search of forty, and 8 alone 11% more.
constexpr std::array kStepsToPeak = {7.0F, 7.7F, 8.4F};

Four larger(Four a, Four b) { return a > b ? a : b; }
Four smaller(Four a, Four b) { return a < b ? a : b; }
float total(Four x) { return (x[0] + x[2]) + (x[1] + x[3]); }
float largest(Four x) { return std::max(std::max(x[0], x[2]), std::max(x[1], x[3])); }
float to_bf16(float x) { return static_cast<float>(BFloat16(x)); }

// Takes weights to values, before rounding.
struct Grid {
  float factor = 0;
  float ceiling = 0;  // the weight that gives the highest value

  Four place(Four weights) const {
    return smaller(weights, Four{ceiling, ceiling, ceiling, ceiling}) * factor;
  }
};

// The group that starts at `first`, padded with zeros.
Group load(std::span<const float> row, size_t first) {
  Group group;
  if (row.size() - first >= kInt4GroupSize) {
    std::memcpy(group.data(), &row[first], sizeof group);
  } else {
    group = {};
    std::memcpy(group.data(), &row[first], row.subspan(first).size_bytes());
  }
  return group;
}

// A sum with kRounder holds the rounded integer in its low bits, in two's complement.
[[gnu::always_inline]] inline void store(const Group& weights, Grid grid, std::span<std::byte> row,
                                         size_t first) {
  Group sums;
#pragma GCC unroll 8
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = grid.place(weights[i]) + kRounder;
  const auto words = std::bit_cast<std::array<uint32_t, kInt4GroupSize>>(sums);
  std::array<std::byte, kInt4GroupSize> bytes;
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(words[i]);
  if (row.size() - first >= kInt4GroupSize) {
    std::memcpy(&row[first], bytes.data(), sizeof bytes);
  } else {
    std::memcpy(&row[first], bytes.data(), row.size() - first);
  }
}

// The weight of the greatest magnitude, with its sign.
float peak_of(const Group& group) {
  Four high = {};
  Four low = {};
#pragma GCC unroll 8
  for (const Four weights : group) {
    high = larger(high, weights);
    low = smaller(low, weights);
  }
  const float up = largest(high);
  const float down = largest(-low);
  return std::copysign(std::max(up, down), up - down);
}

float int8_scale(std::span<const float> row) {
  Four peak = {};
  Four zero_or_nan = {};
  for (size_t first = 0; first < row.size(); first += kInt4GroupSize) {
    const Group group = load(row, first);
    Four group_peak = {};
    Four sum = {};
#pragma GCC unroll 8
    for (const Four weights : group) {
      group_peak = larger(group_peak, larger(weights, -weights));
      sum += weights;
    }
    peak = larger(peak, group_peak);
    zero_or_nan += sum * 0;
  }
  return (largest(peak) < kNegligible ? 0 : to_bf16(largest(peak) / 127)) + total(zero_or_nan);
}

struct Fit {
  Grid grid;
  float scale = 0;  // takes the grid's values back to weights, with the least error
  float gain = 0;   // by how much that error is less than that of all zeros
};

Fit fit(const Group& weights, const Group& importance, Grid grid) {
  Four products = {};
  Four squares = {};
#pragma GCC unroll 8
  for (size_t i = 0; i < weights.size(); ++i) {
    const Four values = (grid.place(weights[i]) + kRounder) - kRounder;
    const Four weighted = values * importance[i];
    products += weighted * weights[i];
    squares += weighted * values;
  }
  const float scale = total(products) / (total(squares) + kNegligible);
  return {grid, scale, scale * total(products)};
}

// For weights whose lowest is -peak, and none of which is above peak.
Fit best_fit(const Group& weights, const Group& importance, float peak) {
  const float inverse = peak < kNegligible ? 0 : 1 / peak;
  std::array<Fit, kStepsToPeak.size()> fits;
  size_t best = 0;
#pragma GCC unroll 3
  for (size_t i = 0; i < fits.size(); ++i) {
    fits[i] = fit(weights, importance, {kStepsToPeak[i] * inverse, 7 / kStepsToPeak[i] * peak});
    best += (i - best) * (fits[i].gain > fits[best].gain);  // a branch here would be a coin toss
  }
  return fits[best];
}

// Returns the sign of a scale that puts the peak on the side of -8, which has no positive twin.
float turn_peak_down(Group& group, float peak) {
  const float sign = std::copysign(1.0F, -peak);
#pragma GCC unroll 8
  for (Four& four : group) four *= sign;
  return sign;
}

}  // namespace

MatrixRows round_to_int8(std::span<const float> weights, int inputs) {
  MatrixRows rows{.values = std::vector<std::byte>(weights.size())};
  for (size_t start = 0; start < weights.size(); start += inputs) {
    const std::span row = weights.subspan(start, inputs);
    const float scale = rows.scales.emplace_back(int8_scale(row));
    const Grid grid{scale == 0 ? 0 : 1 / scale, 127 * scale};
    for (size_t first = 0; first < row.size(); first += kInt4GroupSize) {
      store(load(row, first), grid, std::span(rows.values).subspan(start, inputs), first);
    }
  }
  return rows;
}

MatrixRows round_to_int4(std::span<const float> weights, std::span<const float> importance) {
  const size_t inputs = importance.size();
  MatrixRows rows{.values = std::vector<std::byte>(weights.size())};
  rows.scales.reserve(weights.size() / inputs * ceil_div(inputs, kInt4GroupSize));
  for (size_t start = 0; start < weights.size(); start += inputs) {
    for (size_t first = 0; first < inputs; first += kInt4GroupSize) {
      Group group = load(weights.subspan(start, inputs), first);
      const float peak = peak_of(group);
      const float sign = turn_peak_down(group, peak);
      const Fit best = best_fit(group, load(importance, first), std::abs(peak));
      rows.scales.push_back(to_bf16(sign * best.scale));
      store(group, best.grid, std::span(rows.values).subspan(start, inputs), first);
    }
  }
  return rows;
}

MatrixRows round_to_int4_with_whole_scales(std::span<const float> weights, int inputs) {
  const int num_groups = ceil_div(inputs, kInt4GroupSize);
  MatrixRows rows{.values = std::vector<std::byte>(weights.size()),
                  .scales = std::vector<float>(weights.size() / inputs * num_groups)};
  Group alike;
  alike.fill(Four{1, 1, 1, 1});
  for (size_t row = 0; row * inputs < weights.size(); ++row) {
    const std::span own = weights.subspan(row * inputs, inputs);
    const std::span scales = std::span(rows.scales).subspan(row * num_groups, num_groups);
    for (size_t g = 0; g < scales.size(); ++g) {
      Group group = load(own, g * kInt4GroupSize);
      const float peak = peak_of(group);
      const float sign = turn_peak_down(group, peak);
      scales[g] = sign * best_fit(group, alike, std::abs(peak)).scale;
    }
    round_to_whole_units(scales);
    for (size_t g = 0; g < scales.size(); ++g) {
      Group group = load(own, g * kInt4GroupSize);
      const float factor = scales[g] == 0 ? 0 : 1 / scales[g];
#pragma GCC unroll 8
      for (Four& four : group) four = larger(four * factor, Four{-8, -8, -8, -8});
      store(group, {1, 7}, std::span(rows.values).subspan(row * inputs, inputs), g * kInt4GroupSize);
    }
  }
  return rows;
}

}  // namespace moraine
