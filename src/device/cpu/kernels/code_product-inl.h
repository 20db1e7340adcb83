#pragma once

#include "device/cpu/kernels/lookahead-inl.h"
#include "device/cpu/kernels/tile-inl.h"

// Float inputs times weights of four bits, which are looked up in their code book as they are read.
namespace moraine::cpu::MORAINE_ISA {

// The entry that the low bits of each lane name. Higher bits do not matter.
template <int kEntries>
MORAINE_INLINE Floats look_up(const float* book, Ints codes) {
#ifdef __clang__
  Floats entries;
  for (int lane = 0; lane < kLanes; ++lane) entries[lane] = book[codes[lane] & (kEntries - 1)];
  return entries;
#else
  if constexpr (kEntries == kLanes) {
    return __builtin_shuffle(load(book), codes);
  } else {
    constexpr int kHalf = kEntries / 2;
    const auto is_high = Ints(UnsignedInts(codes) << std::countl_zero(unsigned{kHalf})) < 0;
    return is_high ? look_up<kHalf>(book + kHalf, codes) : look_up<kHalf>(book, codes);
  }
#endif
}

// A vector of a group's scales or offsets, from entry `first` of its header.
MORAINE_INLINE Floats load_header(DType type, const std::byte* header, int first) {
  if (type == DType::bf16) return load(reinterpret_cast<const BFloat16*>(header) + first);
  if (type == DType::f16) return load(reinterpret_cast<const Float16*>(header) + first);
  if (type == DType::f32) return load(reinterpret_cast<const float*>(header) + first);
  VectorOf<uint8_t, kLanes> exponents;
  std::memcpy(&exponents, header + first, sizeof exponents);
  return Floats(__builtin_convertvector(exponents, Ints) << 23);
}

template <int kRows, int kPanels>
[[gnu::noinline]] void multiply_code_tile(const Product& product, int first_row, int first_panel) {
  constexpr int kCodesPerWord = 8;
  const PanelLayout& layout = product.matrix.layout();
  const MatrixFormat& format = layout.format;
  const CodeBook book = code_book(format.element);
  const int64_t stride_bytes = product.stride_bytes();
  const std::byte* group = product.matrix.panel(product.panel(first_panel));
  const float* inputs[kRows];
  MORAINE_UNROLL
  for (int row = 0; row < kRows; ++row) {
    inputs[row] = reinterpret_cast<const float*>(product.inputs[first_row + row]);
  }
  Lookahead<kLineBytes, kPanels> ahead(product, Range{0, kRows} + first_row, first_panel);
  fetch_outputs<kRows, kPanels>(product, first_row, first_panel);

  Floats sums[kRows][kPanels][kVectorsPerPanel] = {};
  for (int g = 0; g < layout.num_groups; ++g, group += layout.group_bytes) {
    Floats scales[kPanels][kVectorsPerPanel];
    Floats shifts[kPanels][kVectorsPerPanel] = {};
    ahead.pass_header(layout.values_offset);
    for_each_sum<1, kPanels>([&](int, int panel, int v) MORAINE_INLINE_LAMBDA {
      const std::byte* header = group + panel * stride_bytes;
      scales[panel][v] = load_header(format.scale_type, header, v * kLanes);
      if (!format.has_offsets) return;
      shifts[panel][v] = -load_header(format.scale_type, header, kPanelWidth + v * kLanes) * scales[panel][v];
    });
    const Range own = Range{0, layout.inputs_in(g)} + g * layout.group_size;
    const std::byte* line = group + layout.values_offset;
    for (int first = own.begin; first < own.end; first += kCodesPerWord, line += kLineBytes) {
      Ints words[kPanels][kVectorsPerPanel];
      for_each_sum<1, kPanels>([&](int, int panel, int v) MORAINE_INLINE_LAMBDA {
        if (v == 0) ahead.fetch_single(first / kCodesPerWord, panel);
        words[panel][v] = load_words(line + panel * stride_bytes + v * sizeof(Ints));
      });
      ahead.advance(1);
      accumulate(sums, inputs, {first, std::min(first + kCodesPerWord, own.end)},
                 [&](int64_t /*k*/, int panel, int v) MORAINE_INLINE_LAMBDA {
                   const Floats values = look_up<std::tuple_size_v<CodeBook>>(book.data(), words[panel][v]);
                   words[panel][v] >>= 4;
                   return multiply_add(values, scales[panel][v], shifts[panel][v]);
                 });
    }
  }
  store_outputs(sums, product, first_row, first_panel);
}

inline void multiply_codes(const Product& product) {
  for_each_tile<kFloatTileRows, kFloatAccumulators>(product.num_rows(), {0, product.num_panels()},
                                                    [&]<int kRows, int kPanels>(int row, int panel) {
                                                      multiply_code_tile<kRows, kPanels>(product, row, panel);
                                                    });
}

}  // namespace moraine::cpu::MORAINE_ISA
