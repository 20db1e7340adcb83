#pragma once

#include "device/cpu/kernels/code_product-inl.h"

// Reads the panels of block_layout.h: straight from memory, or expanded into the L1 cache for many rows.
namespace moraine::cpu::MORAINE_ISA {

// What kernels must know of a Coding as they are compiled.
template <int kStoredBits, int kInputsPerGroup, int kBookBits = 0>
struct RunShape {
  static constexpr int kBits = kStoredBits;
  static constexpr int kGroups = Coding::kRunLength / kInputsPerGroup;
  static constexpr bool kBook = kBookBits > 0;
  static constexpr int kValueBits = std::max(kBits, kBookBits);

  // Where sums are never narrow, all but whole bytes are multiplied alike.
  static constexpr int kPlaneBits =
      kValueBits == 8 ? 8 : (BlockDot<4>::kNarrowPlanes == 0 ? 4 : std::max(kValueBits, 4));
};

// Its values have five bits, which some instruction sets multiply faster than eight.
inline bool has_small_book(const Coding& coding) {
  return coding.book != nullptr &&
         std::ranges::all_of(*coding.book, [](int value) { return std::abs(value) < 16; });
}

template <typename Body>
MORAINE_INLINE void with_run_shape(const Coding& coding, const Body& body) {
  const bool has_halves = coding.group_size < Coding::kRunLength;
  if (has_small_book(coding)) return has_halves ? body(RunShape<4, 16, 5>()) : body(RunShape<4, 32, 5>());
  if (coding.book != nullptr) return body(RunShape<4, 32, 8>());
  switch (coding.bits) {
    case 2: return body(RunShape<2, 16>());
    case 3: return body(RunShape<3, 16>());
    case 4: return body(RunShape<4, 32>());
    case 5: return body(RunShape<5, 32>());
    case 6: return body(RunShape<6, 16>());
    default: return has_halves ? body(RunShape<8, 16>()) : body(RunShape<8, 32>());
  }
}

constexpr int32_t kEachByte = 0x01010101;

// What turns unsigned whole bytes into those that this instruction set multiplies.
constexpr int32_t kByteFlip = BlockDot<8>::kSignedWeights ? static_cast<int32_t>(0x80808080) : 0;

inline bool has_whole_bytes(const Coding& coding) {
  return (coding.book != nullptr && !has_small_book(coding)) || coding.bits == 8;
}

// What is added to a value to make it unsigned.
inline int zero_of(const Coding& coding) {
  if (has_small_book(coding)) return 16;
  return has_whole_bytes(coding) ? 128 : coding.zero;
}

inline Ints book_table(const Coding& coding) {
  VectorOf<int8_t, sizeof(Ints)> table{};
  for (size_t i = 0; coding.book != nullptr && i < sizeof table; ++i) {
    table[i] = static_cast<int8_t>((*coding.book)[i % 16] + zero_of(coding));
  }
  return Ints(table) ^ (has_whole_bytes(coding) ? kByteFlip : 0);
}

struct GroupScales {
  Floats scale;
  Floats minimum;
};

// One run of one panel, where it lies.
template <typename Shape>
struct PackedRun {
  const BlockLayout& layout;
  const std::byte* block;
  int index;  // within the block
  Ints table;

  MORAINE_INLINE const std::byte* lines() const {
    return block + layout.runs_offset + index * Shape::kBits * kLineBytes;
  }

  MORAINE_INLINE Ints plane(int /*panel*/, int v, int plane) const {
    constexpr int kLow = low_bits_of(Shape::kBits);
    constexpr int kHigh = Shape::kBits - kLow;
    const auto line = [&](int number) MORAINE_INLINE_LAMBDA {
      return UnsignedInts(load_words(lines() + number * kLineBytes + v * sizeof(Ints)));
    };
    if constexpr (kLow == 8) return Ints(line(plane)) ^ kByteFlip;
    UnsignedInts codes = line(plane * kLow / 8) >> (plane * kLow % 8) & (kEachByte * ((1U << kLow) - 1));
    if constexpr (kHigh > 0) {
      const UnsignedInts high = line(kLow + plane * kHigh / 8);
      const int shift = plane * kHigh % 8 - kLow;
      codes |= (shift < 0 ? high << -shift : high >> shift) & (kEachByte * (((1U << kHigh) - 1) << kLow));
    }
    return Shape::kBook ? look_up_bytes(table, Ints(codes)) : Ints(codes);
  }

  MORAINE_INLINE GroupScales scales(int /*panel*/, int v, int group) const {
    const Coding& coding = layout.coding;
    GroupScales own{load_header(coding.scale_type, block, v * kLanes), {}};
    if (coding.has_minimums()) {
      own.minimum = load_header(coding.scale_type, block + layout.minimum_scales_offset, v * kLanes);
      if (coding.minimums == Coding::Minimums::offsets) own.minimum *= own.scale;
    }
    if (coding.factors == Coding::Factors::none) return own;
    const auto* bytes =
        reinterpret_cast<const int8_t*>(block) + (index * Shape::kGroups + group) * kPanelWidth + v * kLanes;
    const int8_t* factors = bytes + layout.factors_offset;
    if constexpr (Shape::kBits == 2) {
      const Ints both = __builtin_convertvector(load(factors), Ints);
      return {own.scale * __builtin_convertvector(both & 15, Floats),
              own.minimum * __builtin_convertvector(both >> 4 & 15, Floats)};
    }
    own.scale *=
        Shape::kBook && Shape::kGroups == 2 ? load(reinterpret_cast<const Float8*>(factors)) : load(factors);
    if (coding.has_minimums()) own.minimum *= load(bytes + layout.minimums_offset);
    return own;
  }
};

// One run of a set of panels, with a byte for each code and floats for each group.
struct ExpandedRun {
  Ints planes[kPlanesPerRun][Product::kPanelsPerSet][kVectorsPerPanel];
  GroupScales groups[2][Product::kPanelsPerSet][kVectorsPerPanel];

  // From one of its panels on.
  struct View {
    const ExpandedRun& run;
    int first_panel;

    MORAINE_INLINE Ints plane(int panel, int v, int plane) const {
      return run.planes[plane][first_panel + panel][v];
    }
    MORAINE_INLINE GroupScales scales(int panel, int v, int group) const {
      return run.groups[group][first_panel + panel][v];
    }
  };
};

// As many as the largest block has. They take most of the L1 cache.
constexpr int kRunsPerChunk = Coding::kMaxBlockSize / Coding::kRunLength;

// Both fill place `slot` of a chunk with some runs of a panel.
template <typename Shape>
[[gnu::noinline]] void expand_packed(const BlockLayout& given, const std::byte* panel, Range runs, Ints table,
                                     ExpandedRun* chunk, int slot) {
  const BlockLayout layout = given;  // which no store can alias
  const std::byte* block = panel + int64_t{runs.begin} / layout.runs_per_block * layout.block_bytes;
  for (ExpandedRun* end = chunk + runs.size(); chunk < end; block += layout.block_bytes) {
    for (int index = 0; index < layout.runs_per_block; ++index, ++chunk) {
      const PackedRun<Shape> run{layout, block, index, table};
      MORAINE_UNROLL
      for (int v = 0; v < kVectorsPerPanel; ++v) {
        Ints planes[kPlanesPerRun];
        MORAINE_UNROLL
        for (int plane = 0; plane < kPlanesPerRun; ++plane) planes[plane] = run.plane(0, v, plane);
        MORAINE_UNROLL
        for (int plane = 0; plane < kPlanesPerRun; ++plane) chunk->planes[plane][slot][v] = planes[plane];
        MORAINE_UNROLL
        for (int group = 0; group < Shape::kGroups; ++group) {
          chunk->groups[group][slot][v] = run.scales(0, v, group);
        }
      }
    }
  }
}

[[gnu::noinline]] inline void expand_stored(const BlockLayout& layout, const std::byte* panel, Range runs,
                                            ExpandedRun* chunk, int slot) {
  const std::byte* stored = panel + int64_t{runs.begin} / layout.runs_per_block * layout.block_bytes;
  CodedBlock block;
  for (ExpandedRun* end = chunk + runs.size(); chunk < end; chunk += layout.runs_per_block) {
    for (int column = 0; column < kPanelWidth; ++column, stored += layout.stored->bytes) {
      layout.stored->decode(stored, block);
      for (int run = 0; run < layout.runs_per_block; ++run) {
        MORAINE_UNROLL
        for (int plane = 0; plane < kPlanesPerRun; ++plane) {
          int32_t word = 0;
          std::memcpy(&word, &block.codes[4 * (run * kPlanesPerRun + plane)], sizeof word);
          chunk[run].planes[plane][slot][column / kLanes][column % kLanes] = word ^ kByteFlip;
        }
        for (const int group : {0, 1}) {
          chunk[run].groups[group][slot][column / kLanes].scale[column % kLanes] =
              block.scale * block.factors[2 * run + group];
        }
      }
    }
  }
}

}  // namespace moraine::cpu::MORAINE_ISA
