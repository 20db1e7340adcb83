#pragma once

// This pass of g++ keeps a second copy of each sum of a tile, and the copies spill: a fifth of the speed.
#ifndef __clang__
#pragma GCC optimize("no-tree-pre")
#endif

// Everything that the kernels share with other code. It is included before an instruction set is switched
// on, so that no inline function is compiled for one CPU and then picked by the linker for all of them.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <new>
#include <type_traits>
#include <utility>

#include "base/floats.h"
#include "base/rounder.h"
#include "checkpoint/rotation.h"
#include "device/cpu/kernels.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif
#ifdef __aarch64__
#include <arm_neon.h>
#endif

// Between these two, functions may use the given features.
#define MORAINE_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define MORAINE_BEGIN_TARGET(features) \
  MORAINE_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define MORAINE_END_TARGET MORAINE_PRAGMA(clang attribute pop)
#else
#define MORAINE_BEGIN_TARGET(features) MORAINE_PRAGMA(GCC target(features))
#define MORAINE_END_TARGET
#endif

// Accumulators stay in registers only if every loop over them is unrolled and every use inlined.
#define MORAINE_UNROLL _Pragma("GCC unroll 16")
#define MORAINE_INLINE [[gnu::always_inline]] inline
#define MORAINE_INLINE_LAMBDA __attribute__((always_inline))

namespace moraine::cpu {

template <typename T, int kCount>
using VectorOf [[gnu::vector_size(sizeof(T) * kCount)]] = T;

// The lanes and tiles of x86's two widths, which the tests run on any CPU. The registers that hold no sums
// hold a panel's weights and an input.
namespace shape_256 {
constexpr int kLanes = 8;
constexpr int kFloatTileRows = 6;
constexpr int kFloatAccumulators = 12;
constexpr int kIntegerTileRows = 4;
constexpr int kIntegerAccumulators = 8;
constexpr int kBytesAhead = 256;  // Zen 3 is slower with more, which fills the buffers that loads need
}  // namespace shape_256

namespace shape_512 {
constexpr int kLanes = 16;
constexpr int kFloatTileRows = 6;
constexpr int kFloatAccumulators = 24;
constexpr int kIntegerTileRows = 4;
constexpr int kIntegerAccumulators = 16;
constexpr int kBytesAhead = 2048;  // Zen 5 is a tenth slower with 256
}  // namespace shape_512

}  // namespace moraine::cpu
