#pragma once

#include "device/cpu/kernels/cache_codes-inl.h"
#include "device/cpu/kernels/key_batches-inl.h"

namespace moraine::cpu::MORAINE_ISA {

constexpr float kLeastWeights = 1e-30F;  // kLargestCode over a smaller sum could overflow

using Halves = VectorOf<uint16_t, 2 * kLanes>;

MORAINE_INLINE Ints load_pairs(const int16_t* from) { return load_words(from); }

// For x up to 0. It is within 4e-6, which is less than rounding to int16 loses, and exactly 0 from -88 down.
MORAINE_INLINE Floats rough_exp(Floats x) {
  constexpr float kLog2E = 1.44269504F;
  constexpr float kBiasedRounder = kRounder + 127;
  const Floats bounded = max(broadcast(-88), x);
  const Floats exponent = multiply_add(bounded, broadcast(kLog2E), broadcast(kBiasedRounder));
  const Floats rest = multiply_add(bounded, broadcast(kLog2E), kBiasedRounder - exponent);
  Floats series = broadcast(0.0095828534F);
  MORAINE_UNROLL
  for (const float term : {0.055906428F, 0.24024099F, 0.69312419F, 1.0F}) {
    series = multiply_add(series, rest, broadcast(term));
  }
  return series * Floats(UnsignedInts(exponent) << kMantissaBits);
}

// accumulate() for words that hold two int16 each. The range is not empty.
template <int kInputStride = 1, int kRows, int kPanels, typename Lines>
MORAINE_INLINE void accumulate_pairs(Ints (&sums)[kRows][kPanels][kVectorsPerPanel],
                                     const float* const (&inputs)[kRows], Range range, const Lines& lines) {
  int64_t k = range.begin;
  do {  // as a loop that might not run, g++ spills the sums
    MORAINE_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      Ints line[kVectorsPerPanel];
      MORAINE_UNROLL
      for (int v = 0; v < kVectorsPerPanel; ++v) line[v] = lines(k, panel, v);
      for_each_sum<kRows, 1>([&](int row, int, int v) MORAINE_INLINE_LAMBDA {
        sums[row][panel][v] =
            add_pair_products(sums[row][panel][v], line[v], broadcast_word(inputs[row] + k * kInputStride));
      });
    }
  } while (++k < range.end);
}

// Adds its int16 form, and then its step, to a query's part of KeySpan::scratch.
inline void round_query(float* query, int dim) {
  float* codes = query + KeySpan::codes_offset(dim);
  const float step = codes[round_up(dim, kPanelWidth) / 2] = step_for_products(query, dim);
  for_each_vector(dim, [&](int i, int count) MORAINE_INLINE_LAMBDA {
    store_int16(codes + i / 2, round_to_int16(step > 0 ? load(query + i, count) / step : Floats{}));
  });
}

// Attention over a cache of integers. A query, and its weights in each batch, are rounded to int16, whose
// products go up to twice as fast as those of floats. Their sums are exact.
template <typename T>
class IntegerAttention : KeyBatches {
 public:
  explicit IntegerAttention(const KeySpan& span) : KeyBatches(span), word_shift_(run_length_ > 1 ? 1 : 0) {}

  void run() {
    for_each_batch([&](Range runs) {
      find_steps(runs);
      for_each_tile_of(runs,
                       [&]<int kRows, int kRuns>(int query, int run) { score<kRows, kRuns>(query, run); });
      // A loop for each pass, as one query's are a chain, while the CPU overlaps those of neighbours.
      for (int query = 0; query < num_queries_; ++query) raise_largest_score(query);
      for (int query = 0; query < num_queries_; ++query) weigh(query);
      for (int query = 0; query < num_queries_; ++query) round_weights(query);
      for_each_tile_of(value_panels(), [&]<int kRows, int kPanels>(int query, int panel) {
        add_values<kRows, kPanels>(query, panel);
      });
    });
  }

 private:
  static constexpr int kCodesPerLine = 2 * kPanelWidth;

  // The codes of the weights take the place of the scores.
  float* query_codes(int query) const {
    return span_.scratch + query * stride_ + KeySpan::codes_offset(dim_);
  }
  float& query_step(int query) const { return query_codes(query)[padded_dim_ / 2]; }
  float& weight_step(int query) const { return query_codes(query)[padded_dim_ / 2 + 1]; }

  void find_steps(Range runs) {
    for (int run = runs.begin; run < runs.end; ++run) {
      read_steps<T>(span_.cache, runs_[run], key_steps_ + run * run_length_,
                    value_steps_ + run * run_length_);
    }
    const Range whole = keys_in_vectors();
    std::fill(value_steps_ + whole.begin, value_steps_ + keys_.begin, 0.0F);
    std::fill(value_steps_ + keys_.end, value_steps_ + whole.end, 0.0F);
  }

  template <int kRows, int kRuns>
  [[gnu::noinline]] void score(int first_query, int first_run) {
    const float* queries[kRows];
    MORAINE_UNROLL
    for (int row = 0; row < kRows; ++row) queries[row] = query_codes(first_query + row);
    const int64_t run_length = run_length_;
    const int num_pairs = ceil_div(dim_, 2);
    const SharedFetch values(Range{0, kRows} + first_query, fetch_share_, 2 * run_length_ * sizeof(T),
                             num_pairs);
    const T* keys[kRuns];
    const std::byte* ahead[kRuns];
    MORAINE_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      keys[run] = reinterpret_cast<const T*>(runs_[first_run + run].keys);
      ahead[run] = values.begin(runs_[first_run + run].values);
    }

    Ints sums[kRows][kRuns][kVectorsPerPanel] = {};
    accumulate_pairs(sums, queries, {0, num_pairs}, [&](int64_t pair, int run, int v) MORAINE_INLINE_LAMBDA {
      if (v == 0) values.fetch(ahead[run]);
      return load_pairs(keys[run] + pair * 2 * run_length + v * 2 * kLanes);
    });
    float* first_score = scores(first_query);
    const float* first_step = &query_step(first_query);
    for_each_sum<kRows, kRuns>([&, stride = stride_](int row, int run, int v) MORAINE_INLINE_LAMBDA {
      const int64_t key = (first_run + run) * run_length + v * kLanes;
      const Floats sum = __builtin_convertvector(sums[row][run][v], Floats);
      store(first_score + row * stride + key, sum * load(key_steps_ + key) * first_step[row * stride]);
    });
  }

  // A weight takes its value's step in. weight_step() is left with the sum of such weights.
  MORAINE_INLINE void weigh(int query) {
    float* row = scores(query);
    const float largest = span_.sums.largest_score(query);
    const Range whole = keys_in_vectors();
    Floats totals{};
    Floats stepped_totals{};
    for (int key = whole.begin; key < whole.end; key += kLanes) {
      const Floats weights = rough_exp(load(row + key) - largest);
      const Floats stepped = weights * load(value_steps_ + key);
      store(row + key, stepped);
      totals += weights;
      stepped_totals += stepped;
    }
    span_.sums.total_weight(query) += sum_of_lanes(totals);
    weight_step(query) = sum_of_lanes(stepped_totals);
  }

  // The codes add up to about kLargestCode. Their step keeps the sum exact, since equal weights all round one
  // way.
  MORAINE_INLINE void round_weights(int query) {
    float* row = scores(query);
    const float factor = kLargestCode / std::max(weight_step(query), kLeastWeights);
    const Range whole = keys_in_vectors();
    Ints totals{};
    for (int64_t key = whole.begin; key < whole.end; key += kLanes) {
      const Ints codes = Ints(multiply_add(load(row + key), broadcast(factor), broadcast(kRounder))) & 0xffff;
      totals += codes;
      // A run of one position has a word for each.
      word_shift_ > 0 ? store_int16(reinterpret_cast<int16_t*>(row) + key, codes)
                      : store(row + key, Floats(codes));
    }
    weight_step(query) /= static_cast<float>(std::max(sum_of_lanes(totals), 1));
  }

  MORAINE_INLINE static Ints load_values(const int8_t* from, int64_t low_bytes) {
    if constexpr (sizeof(T) == 1) return load_pairs(from);
    return Ints((Halves(load_pairs(from)) << 8) + Halves(load_pairs(from + low_bytes)));
  }

  template <int kRows, int kPanels>
  [[gnu::noinline]] void add_values(int first_query, int first_panel) {
    const float* weights[kRows];
    MORAINE_UNROLL
    for (int row = 0; row < kRows; ++row) weights[row] = scores(first_query + row);
    Ints sums[kRows][kPanels][kVectorsPerPanel] = {};

    const int words_per_run = run_length_ >> word_shift_;
    const int64_t panel_size = words_per_run * kCodesPerLine;
    const int64_t low_bytes = span_.cache.low_bytes_offset();
    const CacheLayer::Run* run = &runs_[first_run_];
    const int end = (keys_.end + word_shift_) >> word_shift_;
    const SharedFetch next_keys(Range{0, kRows} + first_query, fetch_share_, kCodesPerLine * sizeof(T),
                                kPanels * words_per_run);
    int first = keys_.begin >> word_shift_;
    do {
      const int8_t* values =
          reinterpret_cast<const int8_t*>(run->values) + first_panel * panel_size - first * kCodesPerLine;
      const std::byte* ahead =
          next_keys.begin(run[runs_per_batch_].keys + first_panel * panel_size * sizeof(T));
      accumulate_pairs(sums, weights, {first, std::min(first + words_per_run, end)},
                       [&](int64_t pair, int panel, int v) MORAINE_INLINE_LAMBDA {
                         if (v == 0) next_keys.fetch(ahead);
                         return load_values(
                             values + panel * panel_size + pair * kCodesPerLine + v * 2 * kLanes, low_bytes);
                       });
      ++run;
      first += words_per_run;
    } while (first < end);

    float* first_sum = weighted_values(first_query) + first_panel * kPanelWidth;
    const float* first_step = &weight_step(first_query);
    const int64_t sums_stride = SpanSums::stride(dim_);
    for_each_sum<kRows, kPanels>([&, stride = stride_](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      float* place = first_sum + row * sums_stride + panel * kPanelWidth + v * kLanes;
      const Floats sum = __builtin_convertvector(sums[row][panel][v], Floats);
      store(place, multiply_add(sum, broadcast(first_step[row * stride]), load(place)));
    });
  }

  const int word_shift_;  // from a key to the word that has its weight

  // Of the batch, with a panel of slack.
  float key_steps_[kKeysPerBatch + kPanelWidth];
  float value_steps_[kKeysPerBatch + kPanelWidth];
};

}  // namespace moraine::cpu::MORAINE_ISA
