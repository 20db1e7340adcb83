#pragma once

#include "device/cpu/kernels/tile-inl.h"

namespace moraine::cpu::MORAINE_ISA {

// A latent is both key and value, and is cached once, as a plain row. So that no product needs it transposed,
// lanes run across the queries for the scores, and along the latent for the weighted sums. A latent that a
// query may not see gets a weight of exactly zero, so its bits do not depend on the other queries.
class SpanOfLatents {
 protected:
  static_assert(kFloatTileRows <= kPanelWidth, "LatentSpan::scratch_floats() has room for no more");

  explicit SpanOfLatents(const LatentSpan& span)
      : span_(span),
        dim_(span.cache.head_dim),
        padded_dim_(round_up(dim_, kPanelWidth)),
        num_latents_(span.positions.size()),
        num_query_panels_(ceil_div(span.num_queries, kPanelWidth)) {
    const std::byte* latent = nullptr;
    for (int index = 0; index < num_latents_; ++index) {
      latents_[index] = latent = span.cache.entry(span.blocks, 0, span.positions.begin + index);
    }
    std::fill_n(latents_ + num_latents_, kFloatTileRows * 2, latent);  // to prefetch
  }

  // In panels of queries, [latent][16].
  float* scores(int query) const {
    return span_.scratch + query / kPanelWidth * kLatentsPerSpan * kPanelWidth + query % kPanelWidth;
  }
  float* spare_row(int row) const { return scores(num_query_panels_ * kPanelWidth) + row * padded_dim_; }

  // The softmax of a vector of queries. weight_of(exponent, latent) stores a weight, and returns it.
  template <typename WeightOf>
  MORAINE_INLINE void weigh_each(int first_query, int count, const WeightOf& weight_of) {
    const float* column = scores(first_query);
    const Ints last_visible = load_words(span_.query_positions + first_query) - span_.positions.begin;
    const auto visible_score = [&](int latent) MORAINE_INLINE_LAMBDA {
      return latent <= last_visible ? load(column + latent * kPanelWidth) : broadcast(-kInfinity);
    };
    Floats largest = broadcast(std::numeric_limits<float>::lowest());
    for (int latent = 0; latent < count; ++latent) largest = max(visible_score(latent), largest);
    Floats total{};
    for (int latent = 0; latent < count; ++latent) {
      total += weight_of(visible_score(latent) - largest, latent);
    }
    for (int lane = 0; lane < std::min(kLanes, span_.num_queries - first_query); ++lane) {
      span_.sums.largest_score(first_query + lane) = largest[lane];
      span_.sums.total_weight(first_query + lane) = total[lane];
    }
  }

  const LatentSpan& span_;
  const int dim_;
  const int padded_dim_;
  const int num_latents_;
  const int num_query_panels_;
  const std::byte* latents_[kLatentsPerSpan + 2 * kFloatTileRows];
};

class FloatLatentAttention : SpanOfLatents {
 public:
  explicit FloatLatentAttention(const LatentSpan& span) : SpanOfLatents(span) {}

  template <typename T>
  void run() {
    for (int first = 0; first < num_latents_; first += kFloatTileRows) {
      const int count = std::min(kFloatTileRows, num_latents_ - first);
      for (int row = 0; row < count; ++row) widen(reinterpret_cast<const T*>(latents_[first + row]), row);
      score_widened(first, count);
    }
    for (int query = 0; query < span_.num_queries; query += kLanes) weigh(query);
    for_each_tile<kFloatTileRows, kFloatAccumulators>(
        span_.num_queries, {0, ceil_div(span_.sums.width, kPanelWidth)},
        [&]<int kRows, int kPanels>(int query, int panel) { add_latents<T, kRows, kPanels>(query, panel); });
  }

 private:
  template <typename T>
  void widen(const T* latent, int row) {
    float* floats = spare_row(row);
    for (int64_t i = 0, size = padded_dim_; i < size; i += kLanes) store(floats + i, load(latent + i));
  }

  [[gnu::noinline]] void score_widened(int first_latent, int count) {
    for_each_tile<kFloatTileRows, kFloatAccumulators>(
        count, {0, num_query_panels_},
        [&]<int kRows, int kPanels>(int /*row*/, int panel) { score<kRows, kPanels>(first_latent, panel); });
  }

  template <int kRows, int kPanels>
  [[gnu::noinline]] void score(int first_latent, int first_panel) {
    const float* latents[kRows];
    MORAINE_UNROLL
    for (int row = 0; row < kRows; ++row) latents[row] = spare_row(row);
    const int64_t panel_size = int64_t{dim_} * kPanelWidth;
    const float* queries = span_.queries + first_panel * panel_size;

    // Each part of the sums fetches one latent of the next tile, a few bytes a step.
    const int64_t bytes_per_step = span_.cache.run_bytes / padded_dim_ * kFloatTileRows;
    Floats sums[kRows][kPanels][kVectorsPerPanel] = {};
    for (int part = 0; part < kFloatTileRows; ++part) {
      const Range dims = share({0, dim_}, part, kFloatTileRows);
      const std::byte* next = latents_[first_latent + kFloatTileRows + part];
      accumulate(sums, latents, dims, [&](int64_t dim, int panel, int v) MORAINE_INLINE_LAMBDA {
        if (panel == 0 && v == 0) __builtin_prefetch(next + (dim - dims.begin) * bytes_per_step, 0, kIntoL2);
        return load(queries + panel * panel_size + dim * kPanelWidth + v * kLanes);
      });
    }
    for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      store(scores((first_panel + panel) * kPanelWidth + v * kLanes) + (first_latent + row) * kPanelWidth,
            sums[row][panel][v]);
    });
  }

  // Turns the scores of a vector of queries into weights.
  void weigh(int first_query) {
    float* column = scores(first_query);
    weigh_each(first_query, num_latents_, [&](Floats exponent, int latent) MORAINE_INLINE_LAMBDA {
      const Floats weights = exp(exponent);
      store(column + latent * kPanelWidth, weights);
      return weights;
    });
  }

  template <typename T, int kRows, int kPanels>
  [[gnu::noinline]] void add_latents(int first_query, int first_panel) {
    const float* weights[kRows];
    MORAINE_UNROLL
    for (int row = 0; row < kRows; ++row) weights[row] = scores(first_query + row);
    const int64_t first_dim = first_panel * kPanelWidth;
    Floats sums[kRows][kPanels][kVectorsPerPanel] = {};
    accumulate<kPanelWidth>(sums, weights, {0, num_latents_},
                            [&](int64_t latent, int panel, int v) MORAINE_INLINE_LAMBDA {
                              return load(reinterpret_cast<const T*>(latents_[latent]) + first_dim +
                                          panel * kPanelWidth + v * kLanes);
                            });
    for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      store(span_.sums.values(first_query + row) + first_dim + panel * kPanelWidth + v * kLanes,
            sums[row][panel][v]);
    });
  }
};

}  // namespace moraine::cpu::MORAINE_ISA
