#pragma once

#include "device/cpu/kernels/tile-inl.h"

// int8 inputs times 8-bit or 4-bit weights. The integer sums are exact over the whole range.
namespace moraine::cpu::MORAINE_ISA {

template <int kBits>
struct Words {
  using Dot = std::conditional_t<kBits == 8, ByteDot, NibbleDot>;
  using Code = typename Dot::Code;
  static constexpr int kPlanes = 8 * sizeof(Code) / kBits;
  static constexpr int kHalfRange = 1 << (kBits - 1);

  MORAINE_INLINE static Ints plane(Ints words, int index) {
    const auto fields =
        VectorOf<std::make_unsigned_t<Code>, sizeof(Ints) / sizeof(Code)>(words) >> (index * kBits);
    return Ints(index == kPlanes - 1 ? fields : fields & ((1 << kBits) - 1));
  }
};

// sums += one line of each panel, times the words of each row's codes that go with it.
template <int kBits, int kRows, int kPanels>
MORAINE_INLINE void add_line(Ints (&sums)[kRows][kPanels][kVectorsPerPanel], const std::byte* line,
                             int64_t panel_bytes, const std::byte* const (&rows)[kRows], int64_t codes) {
  using W = Words<kBits>;
  MORAINE_UNROLL
  for (int panel = 0; panel < kPanels; ++panel, line += panel_bytes) {
    __builtin_prefetch(line + kPrefetchBytes);
    MORAINE_UNROLL
    for (int plane = 0; plane < W::kPlanes; ++plane) {
      Ints weights[kVectorsPerPanel];
      MORAINE_UNROLL
      for (int v = 0; v < kVectorsPerPanel; ++v)
        weights[v] = W::plane(load_words(line + v * sizeof(Ints)), plane);
      for_each_sum<kRows, 1>([&](int row, int, int v) MORAINE_INLINE_LAMBDA {
        sums[row][panel][v] =
            W::Dot::add(sums[row][panel][v], weights[v], broadcast_word(rows[row] + codes + 4 * plane));
        pin(sums[row][panel][v]);
      });
    }
  }
}

// sums += all the lines of a group. `codes` is where its inputs start in each row.
template <int kBits, int kRows, int kPanels>
MORAINE_INLINE void add_group(Ints (&sums)[kRows][kPanels][kVectorsPerPanel], const std::byte* line,
                              const PanelLayout& layout, const std::byte* const (&rows)[kRows],
                              int64_t codes) {
  constexpr int kCodeBytesPerLine = 4 * Words<kBits>::kPlanes;
  const int64_t panel_bytes = layout.panel_bytes;
  const std::byte* end = line + layout.lines_per_group * kLineBytes;
  while (line != end) {
    if constexpr (kBits == 8) {
      add_line<kBits>(sums, line, panel_bytes, rows, codes);
      line += kLineBytes;
      codes += kCodeBytesPerLine;
    } else {
      Ints narrow[kRows][kPanels][kVectorsPerPanel] = {};
      MORAINE_UNROLL
      for (int i = 0; i < kNibbleLinesPerRun; ++i, line += kLineBytes, codes += kCodeBytesPerLine) {
        add_line<kBits>(narrow, line, panel_bytes, rows, codes);
      }
      for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
        sums[row][panel][v] += NibbleDot::widen(narrow[row][panel][v]);
      });
    }
  }
}

template <int kBits, int kRows, int kPanels>
[[gnu::noinline]] void multiply_integer_tile(const Product& product, int first_row, int first_panel) {
  const PanelLayout& layout = product.matrix.layout();
  const int32_t* sum_bias = product.matrix.sum_bias();
  const std::byte* group = product.matrix.panel(first_panel);
  const std::byte* rows[kRows];
  MORAINE_UNROLL
  for (int row = 0; row < kRows; ++row) rows[row] = product.inputs[first_row + row];

  Floats totals[kRows][kPanels][kVectorsPerPanel] = {};
  for (int g = 0; g < layout.num_groups; ++g, group += layout.group_bytes) {
    Ints sums[kRows][kPanels][kVectorsPerPanel];
    for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      sums[row][panel][v] = broadcast_word(rows[row] + 4 * (1 + g));
      if (sum_bias != nullptr) {
        sums[row][panel][v] += load_words(sum_bias + (first_panel + panel) * kPanelWidth + v * kLanes);
      }
    });
    add_group<kBits>(sums, group + layout.values_offset, layout, rows,
                     layout.codes_offset + int64_t{4} * g * layout.lines_per_group * layout.planes);
    for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      const std::byte* header = group + panel * layout.panel_bytes;
      const Floats scales = layout.format.bf16_scales
                                ? load(reinterpret_cast<const BFloat16*>(header) + v * kLanes)
                                : load(reinterpret_cast<const float*>(header) + v * kLanes);
      const Floats sum = __builtin_convertvector(sums[row][panel][v], Floats);
      totals[row][panel][v] = multiply_add(sum, scales, totals[row][panel][v]);
    });
  }
  for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
    totals[row][panel][v] *= *reinterpret_cast<const float*>(rows[row]);
  });
  store_outputs(totals, product, first_row, first_panel);
}

template <int kBits>
void multiply_integers(const Product& product) {
  for_each_tile<kIntegerTileRows, kIntegerAccumulators>(
      static_cast<int>(product.inputs.size()), product.panels,
      [&]<int kRows, int kPanels>(int row, int panel) {
        multiply_integer_tile<kBits, kRows, kPanels>(product, row, panel);
      });
}

// Writes the row that PanelLayout describes. Each group's sum is what undoes the weights' unsigned form.
template <int kBits>
void quantize_row(const float* x, const PanelLayout& layout, std::byte* row) {
  using Code = typename Words<kBits>::Code;
  float divisor = layout.format.input.scale;
  float row_scale = 1;
  if (layout.format.input.kind == InputQuantization::Kind::per_token) {
    Floats largest{};
    for_each_vector(layout.inputs, [&](int i, int count) MORAINE_INLINE_LAMBDA {
      largest = max(largest, abs(load(x + i, count)));
    });
    row_scale = max_of_lanes(largest) / 127;
    divisor = row_scale == 0 ? 1 : row_scale;
  }
  *reinterpret_cast<float*>(row) = row_scale;

  const float offset = layout.format.input.offset;
  const int padded_size = layout.lines_per_group * layout.fields_per_word;
  auto* codes = reinterpret_cast<Code*>(row + layout.codes_offset);
  for (int g = 0; g < layout.num_groups; ++g, x += layout.group_size, codes += padded_size) {
    const int size = layout.inputs_in(g);
    Ints sums{};
    for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA {
      Ints rounded = round_to_int8(load(x + i, count) / divisor + offset);
      if (count < kLanes) rounded &= lane_numbers() < count;
      store_codes(codes + i, rounded);
      sums += rounded;
    });
    std::fill(codes + size, codes + padded_size, 0);
    reinterpret_cast<int32_t*>(row)[1 + g] = -Words<kBits>::kHalfRange * sum_of_lanes(sums);
  }
}

}  // namespace moraine::cpu::MORAINE_ISA
