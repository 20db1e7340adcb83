#pragma once

#include "device/cpu/kernels/vector-inl.h"

// A tile is the part of a product whose sums stay in registers: a few rows by a few panels.
namespace moraine::cpu::MORAINE_ISA {

constexpr int kIntoL2 = 2;  // as __builtin_prefetch names it

// Few rows take several panels at once: that hides the latency of the sums, and reads memory in several
// streams, which is faster than in one.
constexpr int panels_per_tile(int accumulators, int rows) {
  const int fitting = accumulators / (rows * kVectorsPerPanel);
  return fitting >= 4 ? 4 : (fitting >= 2 ? 2 : 1);
}

template <int kMaxRows, typename Body>
MORAINE_INLINE void with_constant_rows(int rows, const Body& body) {
  if (rows == kMaxRows) {
    body(std::integral_constant<int, kMaxRows>());
  } else if constexpr (kMaxRows > 1) {
    with_constant_rows<kMaxRows - 1>(rows, body);
  }
}

// Calls tile.template operator()<rows, panels>(first_row, first_panel) until the product is covered.
template <int kMaxRows, int kAccumulators, typename Tile>
MORAINE_INLINE void for_each_tile(int num_rows, Range panels, const Tile& tile) {
  const auto cover_panels = [&]<int kPanels>(int panel) MORAINE_INLINE_LAMBDA {
    // The last two tiles share their rows evenly: 8 rows go faster as 4 + 4 than as 6 + 2.
    for (int row = 0, tiles = ceil_div(num_rows, kMaxRows); tiles > 0; --tiles) {
      const int rows = tiles > 2 ? kMaxRows : (tiles == 2 ? (num_rows - row) / 2 : num_rows - row);
      with_constant_rows<kMaxRows>(rows, [&](auto height) MORAINE_INLINE_LAMBDA {
        tile.template operator()<height(), kPanels>(row, panel);
      });
      row += rows;
    }
  };
  int panel = panels.begin;
  with_constant_rows<kMaxRows>(num_rows, [&](auto height) MORAINE_INLINE_LAMBDA {
    constexpr int kPanels = panels_per_tile(kAccumulators, height());
    if constexpr (kPanels > 1) {
      for (; panel + kPanels <= panels.end; panel += kPanels) {
        tile.template operator()<height(), kPanels>(0, panel);
      }
    }
  });
  if constexpr (constexpr int kPanels = panels_per_tile(kAccumulators, kMaxRows); kPanels > 1) {
    for (; panel + kPanels <= panels.end; panel += kPanels) cover_panels.template operator()<kPanels>(panel);
  }
  for (; panel < panels.end; ++panel) cover_panels.template operator()<1>(panel);
}

// Calls body(row, panel, vector) for each vector of sums in a tile.
template <int kRows, int kPanels, typename Body>
MORAINE_INLINE void for_each_sum(const Body& body) {
  MORAINE_UNROLL
  for (int row = 0; row < kRows; ++row) {
    MORAINE_UNROLL
    for (int i = 0; i < kPanels * kVectorsPerPanel; ++i) {
      body(row, i / kVectorsPerPanel, i % kVectorsPerPanel);
    }
  }
}

// sums += inputs[row][k * kInputStride] * weights(k, panel, vector), for each k of `range` in turn.
template <int kInputStride = 1, int kRows, int kPanels, typename Weights>
MORAINE_INLINE void accumulate(Floats (&sums)[kRows][kPanels][kVectorsPerPanel],
                               const float* const (&inputs)[kRows], Range range, const Weights& weights) {
#pragma GCC unroll 2
  for (int64_t k = range.begin; k < range.end; ++k) {
    MORAINE_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      Floats line[kVectorsPerPanel];
      MORAINE_UNROLL
      for (int v = 0; v < kVectorsPerPanel; ++v) line[v] = weights(k, panel, v);
      for_each_sum<kRows, 1>([&](int row, int, int v) MORAINE_INLINE_LAMBDA {
        sums[row][panel][v] =
            add_product(sums[row][panel][v], broadcast(inputs[row][k * kInputStride]), line[v]);
      });
    }
  }
}

// A task's outputs are scattered lines, which the CPU cannot foresee.
template <int kRows, int kPanels>
MORAINE_INLINE void fetch_outputs(const Product& product, int first_row, int first_panel) {
  for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
    const int output = product.panel(first_panel + panel) * kPanelWidth;
    if (v == 0) __builtin_prefetch(product.outputs[first_row + row] + output, 1);
  });
}

// Adds the matrix's bias and writes the tile.
template <int kRows, int kPanels>
MORAINE_INLINE void store_outputs(const Floats (&sums)[kRows][kPanels][kVectorsPerPanel],
                                  const Product& product, int first_row, int first_panel) {
  const float* bias = product.matrix.bias();
  for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
    const int output = product.panel(first_panel + panel) * kPanelWidth + v * kLanes;
    const Floats sum = sums[row][panel][v];
    store(product.outputs[first_row + row] + output, bias != nullptr ? sum + load(bias + output) : sum);
  });
}

}  // namespace moraine::cpu::MORAINE_ISA
