#pragma once

#include "device/cpu/kernels/cache_write-inl.h"

// A cache of integers, in which each token's key and value have a step of their own in each head. An int8 run
// ends with its steps. Those of int16 are powers of two, and take no room: their exponents are the lowest
// bits of the key's first codes, the key's own in the even ones and the value's in the odd ones.
namespace moraine::cpu::MORAINE_ISA {

constexpr int kExponentBits = 8;
constexpr int kMantissaBits = 23;
static_assert(2 * kExponentBits == CacheSpec::kNarrowestInt16Head);

constexpr float kLargestCode = 32000;   // with room for rounding
constexpr float kLongestCodes = 46000;  // the dot product of two such vectors fits 32 bits

// The least that keeps a key or a query within both of those. It is not finite if the vector is not.
inline float step_for_products(const float* x, int size) {
  const float largest = largest_magnitude(x, size);
  if (largest == 0) return 0;
  Floats squares{};
  for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA {
    const Floats share = load(x + i, count) / largest;
    squares = multiply_add(share, share, squares);
  });
  return largest * std::max(std::sqrt(sum_of_lanes(squares)) / kLongestCodes, 1 / kLargestCode);
}

// In its low 16 bits.
MORAINE_INLINE Ints round_to_int16(Floats x) { return Ints(x + kRounder); }

// Words of two such codes, as floats to be stored.
MORAINE_INLINE Floats side_by_side(Ints first, Ints second) {
  return Floats(UnsignedInts(first & 0xffff) | UnsignedInts(second) << 16);
}

MORAINE_INLINE void store_int16(void* to, Ints x) {
  const auto narrow = __builtin_convertvector(x, VectorOf<int16_t, kLanes>);
  std::memcpy(to, &narrow, sizeof narrow);
}

// One head of one token, on its way into a run.
class HeadCodes {
 public:
  HeadCodes(const float* token, const CacheLayer::Scaling& scaling, int head, int dim) : dim_(dim) {
    for_each_vector(dim, [&](int i, int count) MORAINE_INLINE_LAMBDA {
      store(held_ + i, as_held(token, scaling, head * dim + i, count), count);
    });
  }

  float largest() const { return largest_magnitude(held_, dim_); }
  float step_for_products() const { return MORAINE_ISA::step_for_products(held_, dim_); }

  // Calls put(first dim, count, codes) for each vector. Lanes beyond the count are zero.
  template <typename Put>
  MORAINE_INLINE void round(float step, const Put& put) const {
    for_each_vector(dim_, [&](int i, int count) MORAINE_INLINE_LAMBDA {
      put(i, count, round_to_int16(step > 0 ? load(held_ + i, count) / step : Floats{}));
    });
  }

  // The nearest code that ends in this bit.
  int16_t code_ending_in(int bit, int dim, float step) const {
    const float half = ((step > 0 ? held_[dim] / step : 0) - static_cast<float>(bit)) / 2;
    return static_cast<int16_t>(2 * std::bit_cast<uint32_t>(half + kRounder) + bit);
  }

 private:
  int dim_;
  float held_[CacheSpec::kWidestIntegerHead];
};

// Of the least power of two that is no smaller. All its bits are set if the step is not finite.
inline int exponent_above(float step) {
  const auto bits = std::bit_cast<uint32_t>(std::isfinite(step) ? step : kInfinity);
  return static_cast<int>((bits + (1U << kMantissaBits) - 1) >> kMantissaBits);
}

template <typename T>
MORAINE_INLINE void write_pairs(Ints codes, int count, T* to, int64_t stride) {
  const auto narrow =
      std::bit_cast<std::array<T, kLanes>>(__builtin_convertvector(codes, VectorOf<T, kLanes>));
  MORAINE_UNROLL
  for (int lane = 0; lane < count; lane += 2) {
    std::memcpy(to + lane / 2 * stride, &narrow[lane], 2 * sizeof(T));
  }
}

// Byte by byte, as another thread may be writing those between.
MORAINE_INLINE void write_every_other(Ints codes, int count, int8_t* to) {
  MORAINE_UNROLL
  for (int lane = 0; lane < count; ++lane) to[2 * lane] = static_cast<int8_t>(codes[lane]);
}

template <typename T>
void write_codes_as(const CacheLayer& cache, int slot, const float* keys, const float* values) {
  const int position = slot % cache.run_length;
  for (int head = 0; head < cache.num_heads; ++head) {
    const CacheLayer::Run run = cache.run(slot / cache.block_size, head, slot % cache.block_size);
    const HeadCodes key(keys, cache.key_scaling, head, cache.head_dim);
    const HeadCodes value(values, cache.value_scaling, head, cache.head_dim);
    constexpr bool kIsInt16 = sizeof(T) == 2;
    float key_step = kIsInt16 ? key.step_for_products() : key.largest() / 127;
    float value_step = value.largest() / (kIsInt16 ? kLargestCode : 127);
    // Only the key carries on what is not finite, as the value's step is also multiplied by weights of zero.
    if (!std::isfinite(key_step + value_step)) {
      key_step = std::numeric_limits<float>::quiet_NaN();
      value_step = 0;
    }
    const int exponents[] = {exponent_above(key_step), exponent_above(value_step)};
    if constexpr (kIsInt16) {
      key_step = std::bit_cast<float>(exponents[0] << kMantissaBits);
      value_step = std::bit_cast<float>(exponents[1] << kMantissaBits);
    } else {
      cache.key_steps(run)[position] = key_step;
      cache.value_steps(run)[position] = value_step;
    }

    T* key_codes = reinterpret_cast<T*>(run.keys);
    auto* value_bytes = reinterpret_cast<int8_t*>(run.values);
    const int64_t low_bytes = cache.low_bytes_offset();
    const RunLayout layout{cache.run_length, /*in_pairs=*/true};
    key.round(key_step, [&](int dim, int count, Ints codes) MORAINE_INLINE_LAMBDA {
      write_pairs(codes, count, key_codes + layout.key(position, dim), layout.key(0, 2));
    });
    value.round(value_step, [&](int dim, int count, Ints codes) MORAINE_INLINE_LAMBDA {
      int8_t* high = value_bytes + layout.value(position, dim);
      write_every_other(kIsInt16 ? (codes + 128) >> 8 : codes, count, high);
      if constexpr (kIsInt16) write_every_other(codes, count, high + low_bytes);
    });
    if constexpr (kIsInt16) {
      for (int dim = 0; dim < 2 * kExponentBits; ++dim) {
        key_codes[layout.key(position, dim)] =
            key.code_ending_in(exponents[dim % 2] >> (dim / 2) & 1, dim, key_step);
      }
    }
  }
}

// Writes a whole panel of each, however short the run is.
template <typename T>
MORAINE_INLINE void read_steps(const CacheLayer& cache, const CacheLayer::Run& run, float* key_steps,
                               float* value_steps) {
  MORAINE_UNROLL
  for (int lane = 0; lane < kPanelWidth; lane += kLanes) {
    if constexpr (sizeof(T) == 1) {
      store(key_steps + lane, load(cache.key_steps(run) + lane));
      store(value_steps + lane, load(cache.value_steps(run) + lane));
    } else {
      UnsignedInts exponents{};
      MORAINE_UNROLL
      for (int bit = 0; bit < kExponentBits; ++bit) {
        exponents |= UnsignedInts(load_words(run.keys + 4 * (bit * cache.run_length + lane)) & 0x10001)
                     << bit;
      }
      const auto key_step = Floats((exponents & 0xff) << kMantissaBits);
      store(key_steps + lane,
            key_step + key_step * 0);  // an infinite step becomes NaN, which no softmax hides
      store(value_steps + lane, Floats(exponents >> 16 << kMantissaBits));
    }
  }
}

}  // namespace moraine::cpu::MORAINE_ISA
