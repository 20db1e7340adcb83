#pragma once

namespace moraine::cpu::MORAINE_ISA {

// Software prefetching for a tile. A core reads memory 1.5 times as fast from four addresses in turn as from
// one, so a set of four panels is prefetched side by side:
// - A tile that is the whole set looks a little way down its own panels.
// - Tiles that share a set each fetch a part of the next set, so memory is busy under all of them.
// - But that gets only two thirds of the bandwidth. So where a few tiles would wait for memory, the first
//   reads as if it were alone, and the others fetch only as much of the next set as they have time for.
// - Many rows leave time enough for one stream, and need the L2 cache themselves: they fetch one panel ahead.
template <int kBytesPerLine, int kPanels>
class Lookahead {
 public:
  MORAINE_INLINE Lookahead(const Product& product, Range rows, int first_panel)
      : spacing_(product.stride_bytes()) {
    const int num_rows = product.num_rows();
    const int64_t panel_bytes = product.matrix.layout().panel_bytes;
    const auto panel_or_upcoming = [&](int index) MORAINE_INLINE_LAMBDA {
      return index < product.num_panels() ? product.matrix.panel(product.panel(index)) : product.upcoming;
    };
    const bool waits_for_memory = kPanels == kStreams && num_rows <= kManyRows && has_quick_lines(product);
    if (kPanels == kStreams && (rows.size() == num_rows || (waits_for_memory && rows.begin == 0))) {
      next_ = panel_or_upcoming(first_panel) + kBytesAhead;
      step_ = kBytesPerLine;
    } else if (waits_for_memory) {
      const int rows_before = std::max(rows.begin - rows.size(), 0);
      next_ = panel_or_upcoming(first_panel + kStreams) + panel_bytes * rows_before / kRowsToFetchASet;
      step_ = ceil_div(kBytesPerLine * rows.size(), kRowsToFetchASet);
    } else if (kPanels > 1 || num_rows < kManyRows) {
      const int in_set = first_panel % kStreams;
      next_ = panel_or_upcoming(first_panel - in_set + kStreams) +
              panel_bytes * (in_set * num_rows + kPanels * rows.begin) / (kStreams * num_rows);
      step_ = ceil_div(kBytesPerLine * kPanels * rows.size(), kStreams * num_rows);
    } else {
      next_ = panel_or_upcoming(first_panel + 1) + panel_bytes * rows.begin / num_rows;
      step_ = spacing_ = ceil_div(kBytesPerLine * rows.size(), num_rows);
    }
  }

  // Goes with reading a line of a panel. Lines count from the last advance().
  MORAINE_INLINE void fetch(int line, int panel) const {
    const int turn = line * kPanels + panel;
    __builtin_prefetch(next_ + turn % kStreams * spacing_ + turn / kStreams * kBytesPerLine);
  }

  // The same for a loop that is not unrolled, and advances after each line.
  MORAINE_INLINE void fetch_single(uint64_t line, int panel) const {
    fetch(0, static_cast<int>((line * kPanels + panel) % kStreams));
  }

  MORAINE_INLINE void advance(int num_lines) { next_ += num_lines * step_; }

  // Goes with reading the scales of a group.
  MORAINE_INLINE void pass_header(uint64_t bytes) {
    MORAINE_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) fetch(0, panel);
    next_ += bytes * step_ / kBytesPerLine;
  }

 private:
  static constexpr int kStreams = Product::kPanelsPerSet;
  static constexpr int kManyRows = 12;
  static constexpr int kRowsToFetchASet = 16;

  // One instruction for each row multiplies a line of these.
  MORAINE_INLINE static bool has_quick_lines(const Product& product) {
    const PanelLayout& layout = product.matrix.layout();
    return layout.fields_per_word == 2 || layout.fields_per_word == 4;
  }

  const std::byte* next_;
  int64_t spacing_;  // between the streams
  int64_t step_;     // for each line of its own
};

}  // namespace moraine::cpu::MORAINE_ISA
