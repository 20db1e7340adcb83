#pragma once

#include "device/cpu/kernels/lookahead-inl.h"
#include "device/cpu/kernels/tile-inl.h"

// Float inputs times weights of any element, widened as they are read.
namespace moraine::cpu::MORAINE_ISA {

template <typename T, int kRows, int kPanels>
[[gnu::noinline]] void multiply_float_tile(const Product& product, int first_row, int first_panel) {
  const PanelLayout& layout = product.matrix.layout();
  const int64_t stride_bytes = product.stride_bytes();
  const std::byte* group = product.matrix.panel(product.panel(first_panel));
  const float* inputs[kRows];
  MORAINE_UNROLL
  for (int row = 0; row < kRows; ++row) {
    inputs[row] = reinterpret_cast<const float*>(product.inputs[first_row + row]);
  }
  Lookahead<kPanelWidth * sizeof(T), kPanels> ahead(product, Range{0, kRows} + first_row, first_panel);
  fetch_outputs<kRows, kPanels>(product, first_row, first_panel);

  Floats sums[kRows][kPanels][kVectorsPerPanel] = {};
  for (int g = 0; g < layout.num_groups; ++g, group += layout.group_bytes) {
    const std::byte* values = group + layout.values_offset;
    ahead.pass_header(layout.values_offset);
    const auto stored = [&](int64_t k, int panel, int v) MORAINE_INLINE_LAMBDA {
      const T* line = reinterpret_cast<const T*>(values + panel * stride_bytes) + k * kPanelWidth;
      if (v == 0) ahead.fetch_single(k, panel);
      if (v == 0 && panel == kPanels - 1) ahead.advance(1);
      return load(line + v * kLanes);
    };
    if constexpr (sizeof(T) > 1) {
      accumulate(sums, inputs, {0, layout.inputs}, stored);
    } else {
      Floats scales[kPanels][kVectorsPerPanel];
      Floats shifts[kPanels][kVectorsPerPanel];
      for_each_sum<1, kPanels>([&](int, int panel, int v) MORAINE_INLINE_LAMBDA {
        const float* header = reinterpret_cast<const float*>(group + panel * stride_bytes) + v * kLanes;
        scales[panel][v] = load(header);
        shifts[panel][v] = layout.format.has_offsets ? -load(header + kPanelWidth) * load(header) : Floats{};
      });
      accumulate(sums, inputs, {0, layout.inputs_in(g)},
                 [&](int64_t k, int panel, int v) MORAINE_INLINE_LAMBDA {
                   return multiply_add(stored(k, panel, v), scales[panel][v], shifts[panel][v]);
                 });
      MORAINE_UNROLL
      for (const float*& input : inputs) input += layout.group_size;
    }
  }
  store_outputs(sums, product, first_row, first_panel);
}

template <typename T>
void multiply_floats(const Product& product) {
  for_each_tile<kFloatTileRows, kFloatAccumulators>(
      product.num_rows(), {0, product.num_panels()}, [&]<int kRows, int kPanels>(int row, int panel) {
        multiply_float_tile<T, kRows, kPanels>(product, row, panel);
      });
}

}  // namespace moraine::cpu::MORAINE_ISA
