#pragma once

#include "device/cpu/kernels/block_runs-inl.h"

// Products with weights that have a Coding. A group's integer sum is exact, and floats take it from there in
// one order, so a row has the same bits whether its weights were expanded or not.
namespace moraine::cpu::MORAINE_ISA {

inline void quantize_to_runs(const float* x, const BlockLayout& layout, std::byte* row) {
  constexpr int kRunLength = Coding::kRunLength;
  const Coding& coding = layout.coding;
  const int zero = has_whole_bytes(coding) && kByteFlip != 0 ? 0 : zero_of(coding);
  const float largest = largest_magnitude(x, layout.num_runs * kRunLength);
  const float least = std::max(largest * InputQuantization::kLeastBlockShare, 0x1p-100F);
  auto* run = reinterpret_cast<InputRun*>(row + sizeof(float));
  float scale = 0;
  for (int index = 0; index < layout.num_runs; ++index, ++run, x += kRunLength) {
    if ((index & (layout.runs_per_input_block - 1)) == 0) {
      const float before = std::exchange(
          scale, std::max(largest_magnitude(x, layout.runs_per_input_block * kRunLength), least) / 127);
      run->rescale = before / scale;
    }
    for (int group = 0, k = 0; k < kRunLength; ++group) {
      Ints total{};
      for (const int end = k + coding.group_size; k < end; k += kLanes) {
        const Ints codes = round_to_int8(load(x + k) / scale);
        store_codes(reinterpret_cast<int8_t*>(run->planes) + k, codes);
        total += codes;
      }
      const auto negated = static_cast<int32_t>(0U - sum_of_lanes(UnsignedInts(total)));
      run->first_sums[group] = static_cast<int32_t>(static_cast<uint32_t>(negated) * zero);
      run->negated_sums[group] = static_cast<float>(negated);
    }
  }
  // No integer stands for it, so the scale carries what is not finite on to the logits, where it is found.
  *reinterpret_cast<float*>(row) =
      std::isfinite(largest) ? scale * coding.unit : std::numeric_limits<float>::quiet_NaN();
}

template <int kRows, int kPanels>
using BlockTotals = Floats[kRows][kPanels][kVectorsPerPanel];

template <typename Dot, int kRows, int kPanels>
MORAINE_INLINE void add_planes(Ints (&sums)[kRows][kPanels][kVectorsPerPanel],
                               const InputRun* const (&inputs)[kRows], const auto& weights, Range planes) {
  MORAINE_UNROLL
  for (int plane = planes.begin; plane < planes.end; ++plane) {
    Ints line[kPanels][kVectorsPerPanel];
    for_each_sum<1, kPanels>([&](int, int panel, int v)
                                 MORAINE_INLINE_LAMBDA { line[panel][v] = weights.plane(panel, v, plane); });
    MORAINE_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Ints codes = broadcast_word(&inputs[row]->planes[plane]);
      for_each_sum<1, kPanels>([&](int, int panel, int v) MORAINE_INLINE_LAMBDA {
        sums[row][panel][v] = Dot::add(sums[row][panel][v], line[panel][v], codes);
      });
    }
  }
}

template <int kBits, int kGroups, int kRows, int kPanels>
MORAINE_INLINE void add_block_run(BlockTotals<kRows, kPanels>& totals, const InputRun* const (&inputs)[kRows],
                                  const auto& weights, bool has_minimums) {
  using Dot = BlockDot<kBits>;
  constexpr int kPlanes = kPlanesPerRun / kGroups;
  constexpr int kStep = std::min(Dot::kNarrowPlanes, kPlanes);
  MORAINE_UNROLL
  for (int group = 0; group < kGroups; ++group) {
    const Range planes = Range{group, group + 1} * kPlanes;
    Ints sums[kRows][kPanels][kVectorsPerPanel] = {};
    const auto add_first_sums = [&]() MORAINE_INLINE_LAMBDA {
      for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
        sums[row][panel][v] += broadcast_word(&inputs[row]->first_sums[group]);
      });
    };
    if constexpr (kStep == 0) {
      if constexpr (!Dot::kSignedWeights) add_first_sums();
      add_planes<Dot>(sums, inputs, weights, planes);
    } else {
      MORAINE_UNROLL
      for (int first = planes.begin; first < planes.end; first += kStep) {
        Ints narrow[kRows][kPanels][kVectorsPerPanel] = {};
        add_planes<Dot>(narrow, inputs, weights, {first, first + kStep});
        for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
          sums[row][panel][v] += Dot::widen(narrow[row][panel][v]);
        });
      }
      add_first_sums();
    }
    GroupScales scales[kPanels][kVectorsPerPanel];
    for_each_sum<1, kPanels>([&](int, int panel, int v) MORAINE_INLINE_LAMBDA {
      scales[panel][v] = weights.scales(panel, v, group);
    });
    for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      totals[row][panel][v] = multiply_add(__builtin_convertvector(sums[row][panel][v], Floats),
                                           scales[panel][v].scale, totals[row][panel][v]);
    });
    if (!has_minimums) continue;
    for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      totals[row][panel][v] = multiply_add(broadcast(inputs[row]->negated_sums[group]),
                                           scales[panel][v].minimum, totals[row][panel][v]);
    });
  }
}

// A set of panels times the rows of a product. A short set has its last panel again.
class BlockProduct {
 public:
  BlockProduct(const Product& product, int first_panel)
      : product_(product),
        layout_(*product.matrix.layout().blocks),
        num_panels_(std::min(kSet, product.num_panels() - first_panel)),
        table_(book_table(layout_.coding)) {
    for (int slot = 0; slot < kSet; ++slot) {
      const int panel = product.panel(first_panel + std::min(slot, num_panels_ - 1));
      panels_[slot] = product.matrix.panel(panel);
      first_outputs_[slot] = panel * kPanelWidth;
    }
  }

  template <typename Shape>
  void multiply() {
    const bool is_integer = product_.matrix.layout().is_integer();
    if (is_integer && layout_.stored == nullptr && product_.num_rows() < kFewestRowsToExpand) {
      for (int row = 0; row < product_.num_rows(); ++row) multiply_row<Shape>(row);
      return;
    }
    ExpandedRun chunk[kRunsPerChunk];
    for (int first = 0; first < layout_.num_runs; first += kRunsPerChunk) {
      const Range runs{first, std::min(first + kRunsPerChunk, layout_.num_runs)};
      for (int slot = 0; slot < round_up(num_panels_, kTilePanels); ++slot) {
        layout_.stored != nullptr ? expand_stored(layout_, panels_[slot], runs, chunk, slot)
                                  : expand_packed<Shape>(layout_, panels_[slot], runs, table_, chunk, slot);
      }
      is_integer ? add_chunk<Shape::kPlaneBits, Shape::kGroups>(chunk, runs)
                 : add_chunk_of_floats(chunk, runs);
    }
    for (int row = 0; row < product_.num_rows(); ++row) {
      finish(row, is_integer ? row_scale(row) : layout_.coding.unit);
    }
  }

 private:
  static constexpr int kSet = Product::kPanelsPerSet;
  static constexpr int kFewestRowsToExpand = 3;
  static constexpr int kBlockBytesAhead = std::max(kBytesAhead, 512);
  static constexpr int kTilePanels = std::max(2 / kVectorsPerPanel, 1);
  static constexpr int kTileRows = kIntegerTileRows;

  float row_scale(int row) const { return *reinterpret_cast<const float*>(product_.inputs[row]); }
  const InputRun* runs_of(int row) const {
    return reinterpret_cast<const InputRun*>(product_.inputs[row] + sizeof(float));
  }
  float* outputs(int row, int slot, int v) const {
    return product_.outputs[row] + first_outputs_[slot] + v * kLanes;
  }

  template <typename Shape>
  [[gnu::noinline]] void multiply_row(int row) const {
    const BlockLayout layout = layout_;
    const InputRun* inputs[1] = {runs_of(row)};
    BlockTotals<1, 1> totals[kSet] = {};
    for (int64_t offset = 0, end = int64_t{layout.num_blocks()} * layout.block_bytes; offset < end;
         offset += layout.block_bytes) {
      for (int index = 0; index < layout.runs_per_block; ++index, ++inputs[0]) {
        const bool rescales = (index & (layout.runs_per_input_block - 1)) == 0;
        const int64_t ahead =
            offset + kBlockBytesAhead +
            (index * layout.block_bytes >> std::countr_zero<unsigned>(layout.runs_per_block));
        MORAINE_UNROLL
        for (int slot = 0; slot < kSet; ++slot) {
          MORAINE_UNROLL
          for (int line = 0; line <= Shape::kBits; ++line) {
            __builtin_prefetch(panels_[slot] + ahead + line * kLineBytes);
          }
          for (int v = 0; rescales && v < kVectorsPerPanel; ++v) totals[slot][0][0][v] *= inputs[0]->rescale;
          add_block_run<Shape::kPlaneBits, Shape::kGroups>(
              totals[slot], inputs, PackedRun<Shape>{layout, panels_[slot] + offset, index, table_},
              layout.coding.has_minimums());
        }
      }
    }
    for_each_sum<1, kSet>([&](int, int slot, int v)
                              MORAINE_INLINE_LAMBDA { store(outputs(row, slot, v), totals[slot][0][0][v]); });
    finish(row, row_scale(row));
  }

  // Totals wait in the outputs from one chunk to the next. Each tile fetches its share of the next chunk;
  // after a panel's last comes the first of the next task.
  template <int kBits, int kGroups>
  [[gnu::noinline]] void add_chunk(const ExpandedRun* chunk, Range runs) const {
    const int num_rows = product_.num_rows();
    const int chunk_bytes = kRunsPerChunk / layout_.runs_per_block * layout_.block_bytes;
    const int64_t next = int64_t{runs.end} / layout_.runs_per_block * layout_.block_bytes;
    const int num_tiles = ceil_div(num_rows, kTileRows);
    const auto [rows_each, num_taller] = std::div(num_rows, num_tiles);
    const int bytes_per_run = ceil_div(chunk_bytes, num_tiles * kRunsPerChunk);
    for (int slot = 0; slot < num_panels_; slot += kTilePanels) {
      Range rows;
      for (int tile = 0; tile < num_tiles; ++tile) {
        rows = Range{0, rows_each + (tile < num_taller ? 1 : 0)} + rows.end;
        with_constant_rows<kTileRows>(rows.size(), [&](auto height) MORAINE_INLINE_LAMBDA {
          add_tile<kBits, kGroups, height()>(chunk, runs, rows.begin, slot,
                                             next + tile * kRunsPerChunk * bytes_per_run, bytes_per_run);
        });
      }
    }
  }

  template <int kBits, int kGroups, int kRows>
  [[gnu::noinline]] void add_tile(const ExpandedRun* chunk, Range runs, int first_row, int slot,
                                  int64_t ahead, int bytes_per_run) const {
    const bool has_minimums = layout_.coding.has_minimums();
    const int input_block_mask = layout_.runs_per_input_block - 1;
    const InputRun* inputs[kRows];
    MORAINE_UNROLL
    for (int row = 0; row < kRows; ++row) inputs[row] = runs_of(first_row + row) + runs.begin;
    BlockTotals<kRows, kTilePanels> totals;
    for_each_sum<kRows, kTilePanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      totals[row][panel][v] = runs.begin == 0 ? Floats{} : load(outputs(first_row + row, slot + panel, v));
    });
    for (int run = 0; run < runs.size(); ++run, ahead += bytes_per_run) {
      for (int offset = 0; offset < bytes_per_run; offset += kLineBytes) {
        MORAINE_UNROLL
        for (int panel = 0; panel < kTilePanels; ++panel) {
          __builtin_prefetch(panels_[slot + panel] + ahead + offset, 0, kIntoL2);
        }
      }
      if ((run & input_block_mask) == 0) {
        for_each_sum<kRows, kTilePanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
          totals[row][panel][v] *= inputs[row]->rescale;
        });
      }
      add_block_run<kBits, kGroups>(totals, inputs, ExpandedRun::View{chunk[run], slot}, has_minimums);
      // Narrow sums come with few registers, which the weights need more than the totals do.
      if constexpr (BlockDot<4>::kNarrowPlanes > 0) asm volatile("" : "+m"(totals));
      MORAINE_UNROLL
      for (const InputRun*& input : inputs) ++input;
    }
    for_each_sum<kRows, kTilePanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      store(outputs(first_row + row, slot + panel, v), totals[row][panel][v]);
    });
  }

  [[gnu::noinline]] void add_chunk_of_floats(const ExpandedRun* chunk, Range runs) const {
    const Coding& coding = layout_.coding;
    const int zero = zero_of(coding);
    const int32_t flip = has_whole_bytes(coding) ? kByteFlip : 0;
    const int size = runs.size() * Coding::kRunLength;
    for (int slot = 0; slot < num_panels_; ++slot) {
      Floats weights[Coding::kMaxBlockSize][kVectorsPerPanel];
      for (int k = 0; k < size; k += 4) {
        const int in_run = k % Coding::kRunLength;
        const ExpandedRun::View run{chunk[k / Coding::kRunLength], slot};
        for (int v = 0; v < kVectorsPerPanel; ++v) {
          const GroupScales scales = run.scales(0, v, coding.group_size <= in_run ? 1 : 0);
          const Floats shift = coding.has_minimums() ? -scales.minimum : Floats{};
          const Ints words = run.plane(0, v, in_run / 4) ^ flip;
          MORAINE_UNROLL
          for (int byte = 0; byte < 4; ++byte) {
            weights[k + byte][v] = multiply_add(
                __builtin_convertvector((words >> 8 * byte & 0xff) - zero, Floats), scales.scale, shift);
          }
        }
      }
      for_each_tile<kFloatTileRows, 0>(product_.num_rows(), {0, 1},
                                       [&]<int kRows, int kPanels>(int row, int /*panel*/) {
                                         add_float_tile<kRows>(weights, runs, row, slot);
                                       });
    }
  }

  template <int kRows>
  [[gnu::noinline]] void add_float_tile(const Floats (*weights)[kVectorsPerPanel], Range runs, int first_row,
                                        int slot) const {
    const float* inputs[kRows];
    MORAINE_UNROLL
    for (int row = 0; row < kRows; ++row) {
      inputs[row] =
          reinterpret_cast<const float*>(product_.inputs[first_row + row]) + runs.begin * Coding::kRunLength;
    }
    BlockTotals<kRows, 1> totals;
    for_each_sum<kRows, 1>([&](int row, int, int v) MORAINE_INLINE_LAMBDA {
      totals[row][0][v] = runs.begin == 0 ? Floats{} : load(outputs(first_row + row, slot, v));
    });
    accumulate(totals, inputs, {0, runs.size() * Coding::kRunLength},
               [&](int64_t k, int, int v) MORAINE_INLINE_LAMBDA { return weights[k][v]; });
    for_each_sum<kRows, 1>([&](int row, int, int v) MORAINE_INLINE_LAMBDA {
      store(outputs(first_row + row, slot, v), totals[row][0][v]);
    });
  }

  void finish(int row, float scale) const {
    const float* bias = product_.matrix.bias();
    for (int i = 0; i < num_panels_ * kVectorsPerPanel; ++i) {
      float* output = outputs(row, i / kVectorsPerPanel, i % kVectorsPerPanel);
      const Floats sum = load(output) * scale;
      store(output, bias != nullptr ? sum + load(bias + (output - product_.outputs[row])) : sum);
    }
  }

  const Product& product_;
  const BlockLayout& layout_;
  const int num_panels_;
  const Ints table_;
  const std::byte* panels_[kSet];
  int first_outputs_[kSet];
};

inline void multiply_blocks(const Product& product) {
  for (int panel = 0; panel < product.num_panels(); panel += Product::kPanelsPerSet) {
    BlockProduct set(product, panel);
    with_run_shape(product.matrix.layout().blocks->coding,
                   [&]<typename Shape>(Shape) { set.multiply<Shape>(); });
  }
}

}  // namespace moraine::cpu::MORAINE_ISA
