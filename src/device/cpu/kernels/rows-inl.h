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

inline float dot(const float* x, const float* other, int size) {
  Floats sums{};
  for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA {
    sums = multiply_add(load(x + i, count), load(other + i, count), sums);
  });
  return sum_of_lanes(sums);
}

MORAINE_INLINE float sum_of_squares(const float* x, int size) { return dot(x, x, size); }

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

// For x <= 0. Within 3 ulp down to -100, and held there, so that no product turns denormal.
MORAINE_INLINE Floats power_of_two(Floats x) {
  const Floats bounded = max(broadcast(-100), x);
  const Floats rounded = bounded + kRounder;
  const Floats rest = bounded - (rounded - kRounder);
  Floats series = broadcast(0.00132647274F);
  MORAINE_UNROLL
  for (const float term : {0.00967151297F, 0.0555073375F, 0.240222421F, 0.693146978F, 1.0F}) {
    series = multiply_add(series, rest, broadcast(term));
  }
  return Floats(UnsignedInts(series) + (UnsignedInts(rounded) << 23));
}

// The logarithm of the normal distribution's tail is nearly a parabola, so a short series fits it, and
// nothing is divided. The fit is within 2e-7 of the result.
MORAINE_INLINE Floats exact_gelu(Floats x) {
  const Floats distance = min(abs(x), broadcast(7));
  Floats series = broadcast(2.38606166e-05F);
  MORAINE_UNROLL
  for (const float term :
       {-0.00068933448F, 0.00782348674F, -0.0530276455F, -0.459041526F, -1.15112184F, -1.0F}) {
    series = multiply_add(series, distance, broadcast(term));
  }
  return multiply_add(-abs(x), power_of_two(series), max(Floats{}, x));
}

MORAINE_INLINE Floats gelu_by_tanh(Floats x) {
  constexpr float kSlope = 1.59576912F;  // 2 sqrt(2 / pi), as (1 + tanh(u)) / 2 = sigmoid(2 u)
  return x / (1 + exp(x * (-kSlope - kSlope * 0.044715F * x * x)));
}

inline void gelu(const float* x, bool by_tanh, int size, float* y) {
  for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA {
    const Floats in = load(x + i, count);
    store(y + i, by_tanh ? gelu_by_tanh(in) : exact_gelu(in), count);
  });
}

inline void gate(const float* gates, const float* up, const op::GatedActivation& op, int size, float* y) {
  const bool is_swish = op.function == op::GatedActivation::Function::swish;
  for_each_vector(size, [&, op](int i, int count) MORAINE_INLINE_LAMBDA {
    const Floats x = clamp(load(gates + i, count), -kInfinity, op.limit);
    const Floats factors = clamp(load(up + i, count), -op.limit, op.limit) + op.up_offset;
    store(y + i, (is_swish ? x / (1 + exp(x * -op.slope)) : gelu_by_tanh(x)) * factors, count);
  });
}

// Near 0 the formula by exp() would lose the low bits, and the series has them.
MORAINE_INLINE Floats tanh(Floats x) {
  Floats series = broadcast(62.0F / 2835);
  MORAINE_UNROLL
  for (const float term : {-17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F}) {
    series = multiply_add(series, x * x, broadcast(term));
  }
  return abs(x) < 0.25F ? series * x : 1 - 2 / (1 + exp(2 * x));
}

inline void squash(const float* x, const op::Squash& op, int size, float* y) {
  for_each_vector(size, [&, op](int i, int count) MORAINE_INLINE_LAMBDA {
    const Floats in = load(x + i, count) * op.slope;
    if (op.function == op::Squash::Function::relu) return store(y + i, op.height * max(Floats{}, in), count);
    store(y + i, op.height * (op.function == op::Squash::Function::tanh ? tanh(in) : 1 / (1 + exp(-in))),
          count);
  });
}

inline void pool(const float* x, const float* gates, const float* bias, int size, const RunningMean& mean) {
  for_each_vector(size, [&, mean](int i, int count) MORAINE_INLINE_LAMBDA {
    const Floats score = load(gates + i, count) + load(bias + i, count);
    const Floats before = load(mean.largest_scores + i, count);
    const Floats largest = max(score, before);
    const Floats kept = load(mean.total_weights + i, count) * exp(before - largest);
    const Floats added = exp(score - largest);
    store(mean.values + i,
          (load(mean.values + i, count) * kept + load(x + i, count) * added) / (kept + added), count);
    store(mean.largest_scores + i, largest, count);
    store(mean.total_weights + i, kept + added, count);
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
