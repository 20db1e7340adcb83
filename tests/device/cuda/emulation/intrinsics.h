#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "base/floats.h"
#include "device/cuda/emulation/machine.h"
#include "device/cuda/emulation/threads.h"

// What nvcc and kernels/ptx.cuh give to kernels. The layouts of fragments follow the formulas of the PTX
// manual, not the kernels' use of them.
#define __global__
#define __device__
#define __host__
#define __launch_bounds__(...)

struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

struct alignas(16) float4 {
  float x, y, z, w;
};

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float x) { return std::bit_cast<uint32_t>(x); }

// Each nibble of the selector names one of the eight bytes.
inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

template <typename T>
T atomicAdd(T* total, T more) {
  *total += more;
  return *total - more;
}

inline void __syncthreads(int line = __builtin_LINE()) { moraine::emulation::meet_block(line); }
inline void __syncwarp(int line = __builtin_LINE()) { moraine::emulation::meet_warp(nullptr, nullptr, line); }

namespace moraine::emulation {

template <typename T>
struct Shuffle {
  T value;
  int source;
  T result;

  static void run(void* const* lanes) {
    for (int lane = 0; lane < 32; ++lane) {
      auto* own = static_cast<Shuffle*>(lanes[lane]);
      own->result = static_cast<Shuffle*>(lanes[own->source])->value;
    }
  }
};

template <typename T>
T shuffled(unsigned mask, T value, int source, int line) {
  require(mask == 0xffffffff, "a shuffle names all lanes");
  Shuffle<T> own{value, source, value};
  meet_warp(Shuffle<T>::run, &own, line);
  return own.result;
}

inline void require_shared(const void* data) {
  const auto* start = static_cast<const std::byte*>(data);
  require(start >= block_memory && start + 16 <= block_memory + block_memory_bytes &&
              (start - block_memory) % 16 == 0,
          "an instruction on shared memory has 16 aligned bytes there");
}

template <bool kTransposed>
struct MatrixLoad {
  const uint16_t* row;
  uint32_t words[4];

  static void run(void* const* lanes) {
    const auto at = [lanes](int matrix, int row, int column) -> uint32_t {
      if (kTransposed) std::swap(row, column);
      return static_cast<MatrixLoad*>(lanes[8 * matrix + row])->row[column];
    };
    for (int i = 0; i < 32 * 4; ++i) {
      const int lane = i / 4;
      const int column = lane % 4 * 2;
      static_cast<MatrixLoad*>(lanes[lane])->words[i % 4] =
          at(i % 4, lane / 4, column) | at(i % 4, lane / 4, column + 1) << 16;
    }
  }

  static uint4 of(const void* row, int line) {
    require_shared(row);
    MatrixLoad own{static_cast<const uint16_t*>(row), {}};
    meet_warp(run, &own, line);
    return std::bit_cast<uint4>(own.words);
  }
};

// A table, since the compiler's conversion is a slow call where the CPU is not known.
inline const struct Halves {
  Halves() {
    for (int i = 0; i < 1 << 16; ++i) {
      values[i] = static_cast<float>(std::bit_cast<Float16>(static_cast<uint16_t>(i)));
    }
  }
  float values[1 << 16];
} kHalves;

#define MORAINE_IN_REGISTERS __attribute__((always_inline, no_sanitize("address", "alignment"))) inline
MORAINE_IN_REGISTERS float widened(Float16 x) { return kHalves.values[x.bits]; }
MORAINE_IN_REGISTERS float widened(BFloat16 x) { return __builtin_bit_cast(float, uint32_t{x.bits} << 16); }
MORAINE_IN_REGISTERS int widened(int8_t x) { return x; }

// m16n8k16, or m16n8k32 for int8.
template <typename Element, typename Sum>
struct Mma {
  static constexpr int kPerWord = 4 / sizeof(Element);
  static constexpr int kDepth = 8 * kPerWord;

  Element a[4 * kPerWord];
  Element b[2 * kPerWord];
  Sum c[4];

  // It touches nothing but registers, which need no fences.
  __attribute__((no_sanitize("address", "alignment"))) static void run(void* const* lanes) {
    Sum a[16][kDepth];
    Sum b[kDepth][8];
    for (int lane = 0; lane < 32; ++lane) {
      const Mma& own = *static_cast<Mma*>(lanes[lane]);
      const int group = lane >> 2;
      const int first = lane % 4 * kPerWord;
      for (int i = 0; i < 4 * kPerWord; ++i) {
        a[group + i / kPerWord % 2 * 8][first + i % kPerWord + (i < 2 * kPerWord ? 0 : kDepth / 2)] =
            widened(own.a[i]);
      }
      for (int i = 0; i < 2 * kPerWord; ++i) {
        b[first + i % kPerWord + (i < kPerWord ? 0 : kDepth / 2)][group] = widened(own.b[i]);
      }
    }
    for (int row = 0; row < 16; ++row) {
      Sum sums[8] = {};
      for (int k = 0; k < kDepth; ++k) {
        for (int column = 0; column < 8; ++column) sums[column] += a[row][k] * b[k][column];
      }
      for (int column = 0; column < 8; ++column) {
        static_cast<Mma*>(lanes[row % 8 * 4 + column / 2])->c[row / 8 * 2 + column % 2] += sums[column];
      }
    }
  }

  static void add(Sum (&c)[4], uint4 a, uint32_t b0, uint32_t b1, int line) {
    const struct {
      uint32_t words[6];
      Sum c[4];
    } registers = {{a.x, a.y, a.z, a.w, b0, b1}, {c[0], c[1], c[2], c[3]}};
    auto own = std::bit_cast<Mma>(registers);
    meet_warp(run, &own, line);
    std::copy_n(own.c, 4, c);
  }
};

}  // namespace moraine::emulation

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int distance, int line = __builtin_LINE()) {
  return moraine::emulation::shuffled(mask, value, static_cast<int>(threadIdx.x % 32) ^ distance, line);
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, int distance, int line = __builtin_LINE()) {
  const auto lane = static_cast<int>(threadIdx.x % 32);
  return moraine::emulation::shuffled(mask, value, lane >= distance ? lane - distance : lane, line);
}

namespace moraine::cuda {

inline std::byte* shared_memory() { return emulation::block_memory; }

inline float half_to_float(uint16_t bits) { return emulation::kHalves.values[bits]; }
inline uint16_t float_to_half(float x) { return Float16(x).bits; }
inline uint16_t float_to_bfloat(float x) { return BFloat16(x).bits; }
inline uint32_t floats_to_bfloats(float low, float high) {
  return float_to_bfloat(low) | uint32_t{float_to_bfloat(high)} << 16;
}

inline uint4 load_streaming(const void* global) { return *static_cast<const uint4*>(global); }

inline void copy_async(void* shared, const void* global) {
  emulation::require_shared(shared);
  emulation::require(reinterpret_cast<uintptr_t>(global) % 16 == 0,
                     "a copy starts at a multiple of 16 bytes");
  emulation::start_copy(shared, global);
}

inline void commit_copies() { emulation::close_copy_group(); }

template <int kGroupsLeft>
void wait_for_copies() {
  emulation::land_copies(kGroupsLeft);
}

inline uint4 load_matrices(const void* row, int line = __builtin_LINE()) {
  return emulation::MatrixLoad<false>::of(row, line);
}

inline uint4 load_matrices_transposed(const void* row, int line = __builtin_LINE()) {
  return emulation::MatrixLoad<true>::of(row, line);
}

inline void mma_bf16(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1, int line = __builtin_LINE()) {
  emulation::Mma<BFloat16, float>::add(c, a, b0, b1, line);
}

inline void mma_f16(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1, int line = __builtin_LINE()) {
  emulation::Mma<Float16, float>::add(c, a, b0, b1, line);
}

inline void mma_int8(int (&c)[4], uint4 a, uint32_t b0, uint32_t b1, int line = __builtin_LINE()) {
  emulation::Mma<int8_t, int>::add(c, a, b0, b1, line);
}

}  // namespace moraine::cuda
