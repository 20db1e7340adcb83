#pragma once

#include "device/cpu/kernels/integer_attention-inl.h"
#include "device/cpu/kernels/latent_attention-inl.h"

namespace moraine::cpu::MORAINE_ISA {

// Turns a panel of queries into lines of int16 pairs, followed by a line of their steps.
inline void round_latent_queries(float* panel, int dim) {
  for (float* column = panel; column < panel + kPanelWidth; column += kLanes) {
    const auto line = [&](int index) MORAINE_INLINE_LAMBDA {
      return index < dim ? load(column + index * kPanelWidth) : Floats{};
    };
    Floats largest = broadcast(std::numeric_limits<float>::min() * kLargestCode);
    for (int i = 0; i < dim; ++i) largest = max(abs(line(i)), largest);
    const Floats inverse = 1 / largest;
    Floats squares{};
    for (int i = 0; i < dim; ++i) squares = multiply_add(line(i) * inverse, line(i) * inverse, squares);
    Floats steps;
    for (int lane = 0; lane < kLanes; ++lane) {
      steps[lane] = largest[lane] * std::max(std::sqrt(squares[lane]) / kLongestCodes, 1 / kLargestCode);
    }
    const Floats factors = 1 / steps;
    for (int i = 0; i < dim; i += 2) {
      store(column + i / 2 * kPanelWidth,
            side_by_side(round_to_int16(line(i) * factors), round_to_int16(line(i + 1) * factors)));
    }
    store(column + ceil_div(dim, 2) * kPanelWidth, steps);
  }
}

// Both products in int16. Many queries share each latent, which pays for rounding it as it is read: once with
// its channels in pairs, as a key, and once paired with its neighbour, as a value.
class IntegerLatentAttention : SpanOfLatents {
 public:
  explicit IntegerLatentAttention(const LatentSpan& span)
      : SpanOfLatents(span), num_pairs_(ceil_div(num_latents_, 2)) {}

  template <typename T>
  void run() {
    for (int first = 0; first < num_latents_; first += kFloatTileRows) {
      const int count = std::min(kFloatTileRows, num_latents_ - first);
      for (int row = 0; row < count; row += 2) round_pair<T>(first + row, row);
      score_rounded(first, count);
    }
    for (int query = 0; query < span_.num_queries; query += kLanes) weigh(query);
    add_all_latents();
  }

 private:
  static_assert(kFloatTileRows % 2 == 0 && kLatentsPerSpan % 2 == 0);

  float* key_codes(int row) const { return spare_row(row); }
  float* value_codes(int64_t pair) const { return spare_row(kPanelWidth) + pair * padded_dim_; }
  float* weight_steps() const { return value_codes(kLatentsPerSpan / 2); }

  // A cached number is narrow, so its square neither overflows nor vanishes.
  template <typename T>
  void round_pair(int latent, int row) {
    const T* both[] = {reinterpret_cast<const T*>(latents_[latent]),
                       reinterpret_cast<const T*>(latents_[latent + 1])};
    const int64_t size = padded_dim_;
    Floats squares[2] = {};
    for (int64_t i = 0; i < size; i += kLanes) {
      MORAINE_UNROLL
      for (int half = 0; half < 2; ++half) {
        __builtin_prefetch(latents_[latent + half + kFloatTileRows] + i * sizeof(T), 0, kIntoL2);
        squares[half] = multiply_add(load(both[half] + i), load(both[half] + i), squares[half]);
      }
    }
    Floats factors[2];
    for (int half = 0; half < 2; ++half) {
      const float step = std::sqrt(sum_of_lanes(squares[half])) / kLargestCode;
      factors[half] = broadcast(step > 0 ? 1 / step : 0);
      // Only the key carries on what is not finite, as the value's step is also multiplied by weights of
      // zero.
      key_steps_[row + half] = std::isfinite(step) ? step : std::numeric_limits<float>::quiet_NaN();
      value_steps_[latent + half] = std::isfinite(step) ? step : 0;
    }
    float* keys[] = {key_codes(row), key_codes(row + 1)};
    float* values = value_codes(latent / 2);
    for (int64_t i = 0; i < size; i += kLanes) {
      const Ints first = round_to_int16(load(both[0] + i) * factors[0]);
      const Ints second = round_to_int16(load(both[1] + i) * factors[1]);
      store_int16(keys[0] + i / 2, first);
      store_int16(keys[1] + i / 2, second);
      store(values + i, side_by_side(first, second));
    }
  }

  [[gnu::noinline]] void score_rounded(int first_latent, int count) {
    for_each_tile<kFloatTileRows, kFloatAccumulators>(
        count, {0, num_query_panels_},
        [&]<int kRows, int kPanels>(int /*row*/, int panel) { score<kRows, kPanels>(first_latent, panel); });
  }

  template <int kRows, int kPanels>
  [[gnu::noinline]] void score(int first_latent, int first_panel) {
    const float* latents[kRows];
    MORAINE_UNROLL
    for (int row = 0; row < kRows; ++row) latents[row] = key_codes(row);
    const int64_t panel_size = int64_t{dim_} * kPanelWidth;
    const float* queries = span_.queries + first_panel * panel_size;
    const auto line = [&](int64_t index, int panel, int v) MORAINE_INLINE_LAMBDA {
      return load_words(queries + panel * panel_size + index * kPanelWidth + v * kLanes);
    };
    const int num_lines = ceil_div(dim_, 2);
    Ints sums[kRows][kPanels][kVectorsPerPanel] = {};
    accumulate_pairs(sums, latents, {0, num_lines}, line);
    for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      store(scores((first_panel + panel) * kPanelWidth + v * kLanes) + (first_latent + row) * kPanelWidth,
            __builtin_convertvector(sums[row][panel][v], Floats) * key_steps_[row] *
                Floats(line(num_lines, panel, v)));
    });
  }

  // Turns the scores of a vector of queries into the codes of their weights, as IntegerAttention does.
  void weigh(int first_query) {
    float* column = scores(first_query);
    Floats stepped_total{};
    weigh_each(first_query, 2 * num_pairs_, [&](Floats exponent, int latent) MORAINE_INLINE_LAMBDA {
      const Floats weights = rough_exp(exponent);
      store(column + latent * kPanelWidth, weights * value_steps_[latent]);
      stepped_total += weights * value_steps_[latent];
      return weights;
    });
    const Floats factors = kLargestCode / max(broadcast(kLeastWeights), stepped_total);
    Ints total{};
    const auto codes = [&](int latent) MORAINE_INLINE_LAMBDA {
      const Ints rounded = round_to_int16(load(column + latent * kPanelWidth) * factors) & 0xffff;
      total += rounded;
      return rounded;
    };
    for (int pair = 0; pair < num_pairs_; ++pair) {
      store(column + pair * kPanelWidth, side_by_side(codes(2 * pair), codes(2 * pair + 1)));
    }
    store(weight_steps() + first_query,
          stepped_total / max(__builtin_convertvector(total, Floats), broadcast(1)));
  }

  void add_all_latents() {
    for_each_tile<kFloatTileRows, kFloatAccumulators>(
        span_.num_queries, {0, ceil_div(span_.sums.width, kPanelWidth)},
        [&]<int kRows, int kPanels>(int query, int panel) { add_latents<kRows, kPanels>(query, panel); });
  }

  template <int kRows, int kPanels>
  [[gnu::noinline]] void add_latents(int first_query, int first_panel) {
    const float* weights[kRows];
    MORAINE_UNROLL
    for (int row = 0; row < kRows; ++row) weights[row] = scores(first_query + row);
    const int64_t first_dim = first_panel * kPanelWidth;
    const float* values = value_codes(0) + first_dim;
    const int64_t stride = padded_dim_;
    Ints sums[kRows][kPanels][kVectorsPerPanel] = {};
    accumulate_pairs<kPanelWidth>(
        sums, weights, {0, num_pairs_}, [&](int64_t pair, int panel, int v) MORAINE_INLINE_LAMBDA {
          return load_words(values + pair * stride + panel * kPanelWidth + v * kLanes);
        });
    const float* steps = weight_steps() + first_query;
    const SpanSums totals = span_.sums;
    for_each_sum<kRows, kPanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      store(totals.values(first_query + row) + first_dim + panel * kPanelWidth + v * kLanes,
            __builtin_convertvector(sums[row][panel][v], Floats) * steps[row]);
    });
  }

  const int num_pairs_;
  float key_steps_[kFloatTileRows];
  float value_steps_[kLatentsPerSpan];
};

}  // namespace moraine::cpu::MORAINE_ISA
