#pragma once

#include "device/cpu/kernels/lookahead-inl.h"
#include "device/cpu/kernels/tile-inl.h"

// int8 inputs times 8-bit or 4-bit weights. The integer sums are exact over the whole range: they may wrap
// on the way, but end within 32 bits.
namespace moraine::cpu::MORAINE_ISA {

template <typename Dot>
concept Saturating = requires { Dot::saturating_words(Ints{}); };
constexpr bool kPairsSaturate = Saturating<ByteDot>;

template <int kBits>
struct Words {
  using Dot = std::conditional_t<kBits == 8, ByteDot, NibbleDot>;
  using Code = typename Dot::Code;
  static constexpr int kPlanes = 8 * sizeof(Code) / kBits;
  static constexpr int kCodeBytesPerLine = 4 * kPlanes;

  MORAINE_INLINE static Ints plane(Ints words, int index) {
    using Fields = VectorOf<std::make_unsigned_t<Code>, sizeof(Ints) / sizeof(Code)>;
    const Fields fields = Fields(words) >> (index * kBits);
    return Ints(index == kPlanes - 1 ? fields : fields & ((1 << kBits) - 1));
  }
};

// Where a tile has come to in its first panel and in its rows of codes.
template <int kRows, int kPanels>
struct Cursor {
  MORAINE_INLINE Cursor(const Product& product, int first_row, int first_panel)
      : weights(product.matrix.panel(product.panel(first_panel))),
        stride_bytes(product.stride_bytes()),
        codes(product.matrix.layout().codes_offset),
        ahead(product, Range{0, kRows} + first_row, first_panel) {
    MORAINE_UNROLL
    for (int row = 0; row < kRows; ++row) rows[row] = product.inputs[first_row + row];
  }

  // Returns where it is.
  MORAINE_INLINE const std::byte* pass_header(int64_t bytes) {
    ahead.pass_header(bytes);
    weights += bytes;
    return weights - bytes;
  }

  const std::byte* weights;
  int64_t stride_bytes;
  const std::byte* rows[kRows];
  int64_t codes;
  Lookahead<kLineBytes, kPanels> ahead;
};

// sums += a line of each panel's next run, times the words of each row's codes that go with it.
template <int kBits, int kRows, int kPanels>
MORAINE_INLINE void add_line(Ints (&sums)[kRows][kPanels][kVectorsPerPanel], const Cursor<kRows, kPanels>& at,
                             int index) {
  using W = Words<kBits>;
  MORAINE_UNROLL
  for (int panel = 0; panel < kPanels; ++panel) {
    const std::byte* line = at.weights + panel * at.stride_bytes + index * kLineBytes;
    at.ahead.fetch(index, panel);
    Ints weights[kVectorsPerPanel][W::kPlanes];
    MORAINE_UNROLL
    for (int i = 0; i < kVectorsPerPanel * W::kPlanes; ++i) {
      const int v = i / W::kPlanes;
      weights[v][i % W::kPlanes] = W::plane(load_words(line + v * sizeof(Ints)), i % W::kPlanes);
    }
    MORAINE_UNROLL
    for (int row = 0; row < kRows; ++row) {
      Ints codes[W::kPlanes];
      MORAINE_UNROLL
      for (int plane = 0; plane < W::kPlanes; ++plane) {
        codes[plane] = broadcast_word(at.rows[row] + at.codes + index * W::kCodeBytesPerLine + 4 * plane);
      }
      MORAINE_UNROLL
      for (int v = 0; v < kVectorsPerPanel; ++v) {
        sums[row][panel][v] = W::Dot::add(sums[row][panel][v], weights[v], codes);
      }
    }
  }
}

template <int kBits, int kRows, int kPanels>
MORAINE_INLINE void add_run(Ints (&sums)[kRows][kPanels][kVectorsPerPanel], Cursor<kRows, kPanels>& at) {
  MORAINE_UNROLL
  for (int line = 0; line < kLinesPerRun; ++line) add_line<kBits>(sums, at, line);
  at.weights += kLinesPerRun * kLineBytes;
  at.ahead.advance(kLinesPerRun);
  at.codes += kLinesPerRun * Words<kBits>::kCodeBytesPerLine;
}

template <int kRows, int kPanels>
MORAINE_INLINE void add_byte_lines(Ints (&sums)[kRows][kPanels][kVectorsPerPanel], Cursor<kRows, kPanels>& at,
                                   int num_lines) {
  const std::byte* end = at.weights + num_lines * kLineBytes;
  do {
    add_run<8>(sums, at);
  } while (at.weights != end);
}

template <Saturating Dot, int kRows, int kPanels>
MORAINE_INLINE void add_leftovers(Ints (&sums)[kRows][kPanels][kVectorsPerPanel],
                                  const Cursor<kRows, kPanels>& at, const std::byte* lines, int64_t list) {
  MORAINE_UNROLL
  for (int row = 0; row < kRows; ++row) {
    for (const auto* next = reinterpret_cast<const Leftover*>(at.rows[row] + list);
         next->line_offset != Leftover::kEnd; ++next) {
      const Ints codes[] = {broadcast_word(&next->codes)};
      for_each_sum<1, kPanels>([&](int, int panel, int v) MORAINE_INLINE_LAMBDA {
        const Ints weights[] = {
            load_words(lines + next->line_offset + panel * at.stride_bytes + v * sizeof(Ints))};
        sums[row][panel][v] = Dot::add(sums[row][panel][v], weights, codes);
      });
    }
  }
}

template <int kRows, int kPanels>
MORAINE_INLINE void add_nibble_lines(Ints (&sums)[kRows][kPanels][kVectorsPerPanel],
                                     Cursor<kRows, kPanels>& at, int num_lines) {
  do {
    Ints narrow[kRows][kPanels][kVectorsPerPanel] = {};
    add_run<4>(narrow, at);
    for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      sums[row][panel][v] += NibbleDot::widen(narrow[row][panel][v]);
    });
    num_lines -= kLinesPerRun;
  } while (num_lines > 0);
}

template <int kBits, int kRows, int kPanels>
[[gnu::noinline]] void multiply_integer_tile(const Product& product, int first_row, int first_panel) {
  const PanelLayout& layout = product.matrix.layout();
  const bool has_first_sums = layout.has_first_sums;
  const int num_lines = layout.lines_per_group;
  const int64_t values_offset = layout.values_offset;
  Cursor<kRows, kPanels> at(product, first_row, first_panel);
  fetch_outputs<kRows, kPanels>(product, first_row, first_panel);

  Floats totals[kRows][kPanels][kVectorsPerPanel] = {};
  for (int64_t group = 0, num_groups = layout.num_groups; group < num_groups; ++group) {
    const std::byte* header = at.pass_header(values_offset);
    Ints sums[kRows][kPanels][kVectorsPerPanel] = {};
    if constexpr (kBits == 8) {
      add_byte_lines(sums, at, num_lines);
      if constexpr (kPairsSaturate) {
        add_leftovers<typename Words<kBits>::Dot>(sums, at, header + values_offset,
                                                  layout.leftovers_of(group));
      }
    } else {
      add_nibble_lines(sums, at, num_lines);
    }
    for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      const std::byte* own = header + panel * at.stride_bytes;
      auto sum =
          UnsignedInts(sums[row][panel][v]) + UnsignedInts(broadcast_word(at.rows[row] + 4 * (1 + group)));
      if (has_first_sums) {
        sum += UnsignedInts(load_words(own + values_offset - kLineBytes + v * sizeof(Ints)));
      }
      const Floats scales = load(reinterpret_cast<const float*>(own) + v * kLanes);
      totals[row][panel][v] =
          multiply_add(__builtin_convertvector(Ints(sum), Floats), scales, totals[row][panel][v]);
    });
  }
  for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
    totals[row][panel][v] *= *reinterpret_cast<const float*>(at.rows[row]);
  });
  store_outputs(totals, product, first_row, first_panel);
}

template <int kBits>
void multiply_integers(const Product& product) {
  const auto tile = [&]<int kRows, int kPanels>(int row, int panel) {
    multiply_integer_tile<kBits, kRows, kPanels>(product, row, panel);
  };
  for_each_tile<kIntegerTileRows, kIntegerAccumulators>(product.num_rows(), {0, product.num_panels()}, tile);
}

// code = round(x / divisor + offset)
struct RowRounding {
  float row_scale = 1;
  float divisor = 1;
  float offset = 0;
};

inline RowRounding rounding_of(const float* x, const InputQuantization& input, int size) {
  const float largest = largest_magnitude(x, size);
  // No integer stands for it, so the scale carries what is not finite on to the logits, where it is found.
  if (!std::isfinite(largest)) return {std::numeric_limits<float>::quiet_NaN(), 1, input.offset};
  if (input.kind != InputQuantization::Kind::per_token) return {1, input.scale, input.offset};
  const float row_scale = largest / 127;
  return {row_scale, row_scale == 0 ? 1 : row_scale, input.offset};
}

inline float round_row(const float* x, const InputQuantization& input, int size, int8_t* codes) {
  const RowRounding rounding = rounding_of(x, input, size);
  for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA {
    const Ints rounded = round_to_int8(load(x + i, count) / rounding.divisor + rounding.offset);
    for (int lane = 0; lane < count; ++lane) codes[i + lane] = static_cast<int8_t>(rounded[lane]);
  });
  return rounding.row_scale;
}

template <Saturating Dot>
void move_leftovers(int32_t* words, int num_words, Leftover* next) {
  constexpr int32_t kSecondOfEachPair = ~0x00ff00ff;
  for_each_vector(num_words, [&](int first, int count) MORAINE_INLINE_LAMBDA {
    uint32_t lanes = Dot::saturating_words(load_words(words + first)) & ((1U << count) - 1);
    for (; lanes != 0; lanes &= lanes - 1) {
      const int line = first + std::countr_zero(lanes);
      *next++ = {line * kLineBytes, words[line] & kSecondOfEachPair};
      words[line] &= ~kSecondOfEachPair;
    }
  });
  next->line_offset = Leftover::kEnd;
}

// Writes the row that PanelLayout describes.
template <int kBits>
void quantize_row(const float* x, RowRounding rounding, const PanelLayout& layout, std::byte* row) {
  using Code = typename Words<kBits>::Code;
  *reinterpret_cast<float*>(row) = rounding.row_scale;
  const int padded_size = layout.lines_per_group * layout.fields_per_word;
  auto* codes = reinterpret_cast<Code*>(row + layout.codes_offset);
  for (int g = 0; g < layout.num_groups; ++g, x += layout.group_size, codes += padded_size) {
    const int size = layout.inputs_in(g);
    UnsignedInts total{};
    for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA {
      Ints rounded = round_to_int8(load(x + i, count) / rounding.divisor + rounding.offset);
      if (count < kLanes) rounded &= lane_numbers() < count;
      store_codes(codes + i, rounded);
      total += UnsignedInts(rounded);
    });
    std::fill(codes + size, codes + padded_size, 0);
    reinterpret_cast<uint32_t*>(row)[1 + g] = layout.signed_bytes ? 0 : -sum_of_lanes(total) << (kBits - 1);
    if constexpr (kBits == 8 && kPairsSaturate) {
      move_leftovers<typename Words<kBits>::Dot>(reinterpret_cast<int32_t*>(codes), layout.lines_per_group,
                                                 reinterpret_cast<Leftover*>(row + layout.leftovers_of(g)));
    }
  }
}

}  // namespace moraine::cpu::MORAINE_ISA
