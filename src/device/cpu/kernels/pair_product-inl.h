#pragma once

#include "device/cpu/kernels/lookahead-inl.h"
#include "device/cpu/kernels/rows-inl.h"
#include "device/cpu/kernels/tile-inl.h"

// int16 inputs times int16 weights, two at a time. A group's integer sum is exact: see InputQuantization.
namespace moraine::cpu::MORAINE_ISA {

inline void quantize_to_pairs(const float* x, const PanelLayout& layout, std::byte* row) {
  for (int group = 0; group < layout.num_groups; ++group, x += layout.group_size) {
    const int size = layout.inputs_in(group);
    const auto scale =
        static_cast<float>(BFloat16(std::sqrt(sum_of_squares(x, size)) / InputQuantization::kInputLength));
    reinterpret_cast<float*>(row)[group] = scale;
    auto* codes = reinterpret_cast<int16_t*>(row + layout.codes_offset) + 2 * group * layout.lines_per_group;
    const float divisor = scale == 0 ? 1 : scale;
    for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA {
      const Ints whole = Ints(load(x + i, count) / divisor + kRounder);  // in its low 16 bits
      const auto narrow = __builtin_convertvector(whole, VectorOf<int16_t, kLanes>);
      std::memcpy(codes + i, &narrow, count * sizeof(int16_t));
    });
  }
}

template <int kRows, int kPanels>
[[gnu::noinline]] void multiply_pair_tile(const Product& product, int first_row, int first_panel) {
  const PanelLayout& layout = product.matrix.layout();
  const int64_t stride_bytes = product.stride_bytes();
  const std::byte* group = product.matrix.panel(product.panel(first_panel));
  const std::byte* rows[kRows];
  MORAINE_UNROLL
  for (int row = 0; row < kRows; ++row) rows[row] = product.inputs[first_row + row];
  Lookahead<kLineBytes, kPanels> ahead(product, Range{0, kRows} + first_row, first_panel);
  fetch_outputs<kRows, kPanels>(product, first_row, first_panel);

  Floats totals[kRows][kPanels][kVectorsPerPanel] = {};
  for (int g = 0; g < layout.num_groups; ++g, group += layout.group_bytes) {
    Ints sums[kRows][kPanels][kVectorsPerPanel] = {};
    const std::byte* line = group + layout.values_offset;
    ahead.pass_header(layout.values_offset);
    int64_t word = layout.codes_offset + 4 * g * layout.lines_per_group;
    const int64_t end = word + 4 * ceil_div(layout.inputs_in(g), 2);
    // As a loop that might not run, g++ spills the sums. Unless it is unrolled, g++ copies them after each
    // line.
#pragma GCC unroll 2
    do {
      MORAINE_UNROLL
      for (int panel = 0; panel < kPanels; ++panel) {
        ahead.fetch_single(word / 4, panel);
        Ints weights[kVectorsPerPanel];
        MORAINE_UNROLL
        for (int v = 0; v < kVectorsPerPanel; ++v) {
          weights[v] = load_words(line + panel * stride_bytes + v * sizeof(Ints));
        }
        MORAINE_UNROLL
        for (int row = 0; row < kRows; ++row) {
          const Ints codes = broadcast_word(rows[row] + word);
          MORAINE_UNROLL
          for (int v = 0; v < kVectorsPerPanel; ++v) {
            sums[row][panel][v] = add_pair_products(sums[row][panel][v], weights[v], codes);
          }
        }
      }
      line += kLineBytes;
      ahead.advance(1);
      word += 4;
    } while (word < end);
    for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      const Floats scales = load(reinterpret_cast<const float*>(group + panel * stride_bytes) + v * kLanes) *
                            reinterpret_cast<const float*>(rows[row])[g];
      totals[row][panel][v] =
          multiply_add(__builtin_convertvector(sums[row][panel][v], Floats), scales, totals[row][panel][v]);
    });
  }
  store_outputs(totals, product, first_row, first_panel);
}

inline void multiply_pairs(const Product& product) {
  for_each_tile<kFloatTileRows, kFloatAccumulators>(product.num_rows(), {0, product.num_panels()},
                                                    [&]<int kRows, int kPanels>(int row, int panel) {
                                                      multiply_pair_tile<kRows, kPanels>(product, row, panel);
                                                    });
}

}  // namespace moraine::cpu::MORAINE_ISA
