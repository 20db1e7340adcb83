#pragma once

#include "device/cpu/kernels/vector-inl.h"

// The ops that work on one row at a time.
namespace moraine::cpu::MORAINE_ISA {

inline void add_scaled(const float* x, const float* update, float factor, int size, float* y) {
  for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA {
    store(y + i, multiply_add(load(update + i, count), broadcast(factor), load(x + i, count)), count);
  });
}

inline void scale(const float* x, float factor, int size, float* y) {
  for_each_vector(size, [&](int i, int count)
                            MORAINE_INLINE_LAMBDA { store(y + i, load(x + i, count) * factor, count); });
}

inline void multiply_each(const float* x, const float* factors, int size, float* y) {
  for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA {
    store(y + i, load(x + i, count) * load(factors + i, count), count);
  });
}

// The butterflies of rotation.h, in the same order: first within vectors, then between them.
inline void rotate_blocks(const float* x, int size, float* y) {
  constexpr int kVectors = kRotationBlock / kLanes;
  for (; size >= kRotationBlock; size -= kRotationBlock, x += kRotationBlock, y += kRotationBlock) {
    Floats block[kVectors];
    MORAINE_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      block[i] = load(x + i * kLanes) * 0.125F;
      MORAINE_UNROLL
      for (int distance = 1; distance < kLanes; distance *= 2) {
        const Floats signs = (lane_numbers() & distance) == 0 ? broadcast(1) : broadcast(-1);
        block[i] = multiply_add(block[i], signs, swap_lanes(block[i], distance));
      }
    }
    MORAINE_UNROLL
    for (int distance = 1; distance < kVectors; distance *= 2) {
      MORAINE_UNROLL
      for (int pair = 0; pair < kVectors / 2; ++pair) {
        const int i = pair / distance * 2 * distance + pair % distance;
        const Floats difference = block[i] - block[i + distance];
        block[i] += block[i + distance];
        block[i + distance] = difference;
      }
    }
    MORAINE_UNROLL
    for (int i = 0; i < kVectors; ++i) store(y + i * kLanes, block[i]);
  }
  std::memmove(y, x, size * sizeof(float));
}

MORAINE_INLINE float sum_of_squares(const float* x, int size) {
  Floats squares{};
  for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA {
    squares = multiply_add(load(x + i, count), load(x + i, count), squares);
  });
  return sum_of_lanes(squares);
}

inline void subtract_mean(const float* x, int size, float* y) {
  Floats sums{};
  for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA { sums += load(x + i, count); });
  const float mean = sum_of_lanes(sums) / static_cast<float>(size);
  for_each_vector(
      size, [&](int i, int count) MORAINE_INLINE_LAMBDA { store(y + i, load(x + i, count) - mean, count); });
}

inline void rms_norm(const float* x, const NormWeights& norm, int size, float* y) {
  if (norm.centered) {
    subtract_mean(x, size, y);
    x = y;
  }
  const float length = std::sqrt(sum_of_squares(x, size) / static_cast<float>(size) + norm.epsilon);
  // Dividing by a sum that has overflowed would make zeros, which look like a result.
  const float factor = std::isfinite(length) ? 1 / length : std::numeric_limits<float>::quiet_NaN();
  for_each_vector(size, [&, gain = norm.gain](int i, int count) MORAINE_INLINE_LAMBDA {
    store(y + i, load(x + i, count) * factor * load(gain + i, count), count);
  });
  if (norm.bias != nullptr) add_scaled(y, norm.bias, 1, size, y);
}

inline void silu_mul(const float* gate, const float* up, int size, float* y) {
  for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA {
    const Floats x = load(gate + i, count);
    store(y + i, x / (1 + exp(-x)) * load(up + i, count), count);
  });
}

inline void sigmoid_mul(const float* gate, const float* x, int size, float* y) {
  for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA {
    store(y + i, load(x + i, count) / (1 + exp(-load(gate + i, count))), count);
  });
}

// Within 1e-7, by formula 7.1.26 of Abramowitz and Stegun.
MORAINE_INLINE Floats normal_distribution(Floats x) {
  const Floats t = 1 / (1 + abs(x) * (0.3275911F * 0.70710678F));
  Floats series = broadcast(1.061405429F);
  MORAINE_UNROLL
  for (const float term : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = multiply_add(series, t, broadcast(term));
  }
  const Floats tail = 0.5F * series * t * exp(-0.5F * x * x);
  return x < 0 ? tail : 1 - tail;
}

inline void gelu(const float* x, bool by_tanh, int size, float* y) {
  constexpr float kSlope = 1.59576912F;  // 2 sqrt(2 / pi), as (1 + tanh(u)) / 2 = sigmoid(2 u)
  for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA {
    const Floats in = load(x + i, count);
    const Floats out = by_tanh ? in / (1 + exp(in * (-kSlope - kSlope * 0.044715F * in * in)))
                               : in * normal_distribution(in);
    store(y + i, out, count);
  });
}

inline void rotate_halves(const float* x, const float* angles, int size, float* y) {
  const int half = size / 2;
  for_each_vector(half, [&](int i, int count) MORAINE_INLINE_LAMBDA {
    const Floats cos = load(angles + i, count);
    const Floats sin = load(angles + half + i, count);
    const Floats first = load(x + i, count);
    const Floats second = load(x + half + i, count);
    store(y + i, first * cos - second * sin, count);
    store(y + half + i, second * cos + first * sin, count);
  });
}

inline float largest(const float* x, int size) {
  Floats lanes = broadcast(x[0]);
  for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA {
    lanes = max(count == kLanes ? load(x + i) : (lane_numbers() < count ? load(x + i, count) : lanes), lanes);
  });
  return max_of_lanes(lanes);
}

inline double exponentiate(const float* x, float largest, float factor, int size, float* y) {
  // In one float sum, a vocabulary's worth of small weights would be rounded away.
  constexpr int kFloatSumSize = 256;
  double total = 0;
  for (; size > 0; size -= kFloatSumSize, x += kFloatSumSize, y += kFloatSumSize) {
    Floats sums{};
    for_each_vector(std::min(size, kFloatSumSize), [&](int i, int count) MORAINE_INLINE_LAMBDA {
      const Floats weights = exp((load(x + i, count) - largest) * factor);
      store(y + i, weights, count);
      sums += count == kLanes ? weights : load(y + i, count);
    });
    total += sum_of_lanes(sums);
  }
  return total;
}

inline float sum_from(const float* x, float floor, int size) {
  Floats sums{};
  for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA {
    const Floats next = load(x + i, count);
    sums += Floats(Ints(next) & (next >= floor));
  });
  return sum_of_lanes(sums);
}

}  // namespace moraine::cpu::MORAINE_ISA
