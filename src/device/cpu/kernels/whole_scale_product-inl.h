#pragma once

#include "device/cpu/kernels/integer_product-inl.h"

// int8 inputs times nibbles with whole scales. An output is one exact integer sum.
namespace moraine::cpu::MORAINE_ISA {

// What holds the sum of one group: a word, or half of one.
using GroupSum = NibbleDot::Sum;
constexpr int kGroupsPerBundle = std::is_same_v<GroupSum, int16_t> ? 2 : 1;

// One signed byte of each GroupSum, widened.
MORAINE_INLINE Ints scales_of_bundle(Ints words, int index) {
  constexpr int kCount = kLanes * kGroupsPerBundle;
  constexpr int kTopByte = 8 * (sizeof(GroupSum) - 1);
  const auto raised = VectorOf<std::make_unsigned_t<GroupSum>, kCount>(words) << (kTopByte - 8 * index);
  return Ints(VectorOf<GroupSum, kCount>(raised) >> kTopByte);
}

template <int kRows, int kPanels>
[[gnu::noinline]] void multiply_whole_scale_tile(const Product& product, int first_row, int first_panel) {
  constexpr int kBundlesPerLine = WholeScaleLayout::kGroupsPerLine / kGroupsPerBundle;
  const PanelLayout& layout = product.matrix.layout();
  Cursor<kRows, kPanels> at(product, first_row, first_panel);
  fetch_outputs<kRows, kPanels>(product, first_row, first_panel);
  const std::byte* units = at.pass_header(kLineBytes);

  Ints totals[kRows][kPanels][kVectorsPerPanel] = {};
  const std::byte* scales = nullptr;
  for (int64_t bundle = 0, end = layout.whole_scales->num_bundles; bundle < end; ++bundle) {
    const auto in_line = static_cast<int>(bundle % kBundlesPerLine);
    if (in_line == 0) scales = at.pass_header(kLineBytes);
    Ints sums[kRows][kPanels][kVectorsPerPanel];
    for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      sums[row][panel][v] = broadcast_word(at.rows[row] + 4 * (1 + bundle));
    });
    MORAINE_UNROLL
    for (int run = 0; run < kGroupsPerBundle; ++run) add_run<4>(sums, at);
    for_each_sum<1, kPanels>([&](int, int panel, int v) MORAINE_INLINE_LAMBDA {
      const Ints own =
          scales_of_bundle(load_words(scales + panel * at.stride_bytes + v * sizeof(Ints)), in_line);
      MORAINE_UNROLL
      for (int row = 0; row < kRows; ++row) {
        totals[row][panel][v] += NibbleDot::scale(sums[row][panel][v], own);
      }
    });
  }

  Floats outputs[kRows][kPanels][kVectorsPerPanel];
  for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
    const Floats unit = load(reinterpret_cast<const float*>(units + panel * at.stride_bytes) + v * kLanes);
    outputs[row][panel][v] = __builtin_convertvector(totals[row][panel][v], Floats) * unit *
                             *reinterpret_cast<const float*>(at.rows[row]);
  });
  store_outputs(outputs, product, first_row, first_panel);
}

inline void multiply_whole_scales(const Product& product) {
  const auto tile = [&]<int kRows, int kPanels>(int row, int panel) {
    multiply_whole_scale_tile<kRows, kPanels>(product, row, panel);
  };
  for_each_tile<kIntegerTileRows, kIntegerAccumulators>(product.num_rows(), {0, product.num_panels()}, tile);
}

// Takes a row from quantize_row(), and puts its codes and first sums in bundles.
inline void bundle_groups(const PanelLayout& layout, std::byte* row) {
  if constexpr (kGroupsPerBundle == 2) {
    using Pairs = VectorOf<int16_t, WholeScaleLayout::kGroupSize / 2>;
    auto* first_sums = reinterpret_cast<uint32_t*>(row) + 1;
    std::byte* codes = row + layout.codes_offset;
    for (int group = 0; group < layout.num_groups; group += 2, codes += 2 * sizeof(Pairs)) {
      const bool is_whole = group + 1 < layout.num_groups;
      first_sums[group / 2] = (first_sums[group] & 0xffff) | (is_whole ? first_sums[group + 1] << 16 : 0);
      Pairs both[2];
      std::memcpy(both, codes, sizeof both);
      if (!is_whole) both[1] = Pairs{};
      const Pairs mixed[] = {
          __builtin_shufflevector(both[0], both[1], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23),
          __builtin_shufflevector(both[0], both[1], 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15,
                                  31)};
      std::memcpy(codes, mixed, sizeof mixed);
    }
  }
}

}  // namespace moraine::cpu::MORAINE_ISA
