#pragma once

#include "device/cpu/kernels/integer_attention-inl.h"
#include "device/cpu/kernels/paced_fetch-inl.h"

namespace moraine::cpu::MORAINE_ISA {

// Attention over a whole span that lies well behind its queries, for an instruction set that sums products of
// bytes in halves of words. Scores are as exact as elsewhere, but weights and values are rounded to bytes,
// which multiply twice as fast.
//
// The 16 keys of a batch that fall into one lane are a group. Its weights are scaled to add up to about 250,
// so that their products with any values fit 16 bits. A word has two keys of each of two groups.
template <typename T>
class DistantAttention {
 public:
  // The span is distant from the queries at this position and after. It ends 256 keys before, or more, as the
  // latest keys get the most weight.
  static int first_position(const KeySpan& span) {
    constexpr int kNever = std::numeric_limits<int>::max();
    const int dim = span.cache.head_dim;
    const bool fits = dim % kPanelWidth == 0 && dim <= kMaxPanels * kPanelWidth && span.window == kNever;
    return fits ? span.first_key + kKeys + 256 : kNever;
  }

  explicit DistantAttention(const KeySpan& span)
      : span_(span),
        cache_(span.cache),
        num_queries_(static_cast<int>(span.query_positions.size())),
        num_panels_(cache_.head_dim / kPanelWidth) {
    for (int strip = 0; strip < std::ssize(runs_); ++strip) runs_[strip] = run_of(strip * kPanelWidth);

    // Scores use a span up faster than it is fetched, so fetching leads by the share of the rest of the work:
    // at most a span and a set.
    const int scoring = (num_queries_ + kWorkToRound) * num_panels_ * kStrips;
    const int rest = num_queries_ * (num_panels_ * kBatches * kWordsPerStrip + kBatches * kWorkToWeigh);
    const int lead = round_up(kStrips * rest / (scoring + rest), PacedFetch::kStreams) + PacedFetch::kStreams;
    ahead_ = PacedFetch(std::span(runs_).subspan(lead, kStrips), cache_.run_bytes, scoring + rest);
  }

  void run() {
    for (int query = 0; query < num_queries_; ++query) copy_query(query);
    for (int strip = 0; strip < kStrips; ++strip) {
      const T* keys = keys_of(strip);
      for_each_tile_of_queries([&]<int kRows>(int query) { score<kRows>(query, strip, keys); });
      round_values(strip);
    }
    for (int query = 0; query < num_queries_; ++query) weigh(query);
    for (int panel = 0; panel < num_panels_; ++panel) {
      for_each_tile_of_queries([&]<int kRows>(int query) { add_values<kRows>(query, panel); });
    }
  }

 private:
  // A strip is 16 keys, and a panel 16 dims.
  static constexpr int kMaxPanels = 32;
  static constexpr int kMaxQueries = KeySpan::kMaxQueries;
  static constexpr int kKeys = KeySpan::kLength;
  static constexpr int kStrips = kKeys / kPanelWidth;
  static constexpr int kStripsPerBatch = KeySpan::kKeysPerBatch / kPanelWidth;
  static constexpr int kBatches = kStrips / kStripsPerBatch;
  static constexpr int kWordsPerStrip = kPanelWidth / 4;
  static constexpr int kPairsPerPanel = kPanelWidth / 2;
  static constexpr int kCodesPerLine = 2 * kPanelWidth;
  static constexpr float kGroupWeight = 250;  // at most 258 once rounded
  static constexpr int kValueUnit = sizeof(T) == 1 ? 1 : 256;

  // In the time that one query takes for eight lines of products.
  static constexpr int kWorkToWeigh = 16;  // a batch
  static constexpr int kWorkToRound = 2;   // a panel of a strip's values

  using Halves = VectorOf<uint16_t, 2 * kLanes>;

  // Of one query, for one batch.
  struct Weights {
    int32_t codes[kStripsPerBatch][kWordsPerStrip];
    int32_t scales[kWordsPerStrip];
  };

  template <typename Tile>
  MORAINE_INLINE void for_each_tile_of_queries(const Tile& tile) const {
    for_each_tile<kFloatTileRows, kVectorsPerPanel>(
        num_queries_, {0, 1},
        [&]<int kRows, int>(int query, int) { tile.template operator()<kRows>(query); });
  }

  void copy_query(int query) {
    const float* codes = span_.scratch + query * KeySpan::scratch_floats_per_query(cache_.head_dim) +
                         KeySpan::codes_offset(cache_.head_dim);
    for (int panel = 0; panel < num_panels_; ++panel) {
      std::memcpy(queries_[panel][query], codes + panel * kPairsPerPanel, sizeof queries_[0][0]);
    }
    query_steps_[query] = codes[num_panels_ * kPairsPerPanel];
  }

  bool has_short_runs() const { return cache_.run_length < kPanelWidth; }

  CacheLayer::Run run_of(int key) const {
    const int position = std::min(span_.first_key + key, span_.query_positions.back());
    return cache_.run(span_.blocks[position / cache_.block_size], span_.head, position % cache_.block_size);
  }

  // Also reads the strip's steps.
  const T* keys_of(int strip) {
    const int first = strip * kPanelWidth;
    if (!has_short_runs()) {
      read_steps<T>(cache_, runs_[strip], key_steps_ + first, value_steps_ + first);
      return reinterpret_cast<const T*>(runs_[strip].keys);
    }
    const int length = cache_.run_length;
    for (int key = 0; key < kPanelWidth; key += length) {
      const CacheLayer::Run run = short_runs_[key] = run_of(first + key);
      read_steps<T>(cache_, run, key_steps_ + first + key, value_steps_ + first + key);
      for (int pair = 0; pair < cache_.head_dim / 2; ++pair) {
        std::copy_n(reinterpret_cast<const T*>(run.keys) + 2 * pair * length, 2 * length,
                    gathered_ + pair * kCodesPerLine + 2 * key);
      }
    }
    return gathered_;
  }

  MORAINE_INLINE const T* values_of(int strip, int panel) const {
    return reinterpret_cast<const T*>(runs_[strip].values) + panel * kPanelWidth * kPanelWidth;
  }

  // Of the strip whose keys were gathered last.
  [[gnu::noinline]] const T* gather_values(int panel) {
    const int length = cache_.run_length;
    const int panel_size = cache_.run_layout().padded_length() * kPanelWidth;
    for (int key = 0; key < kPanelWidth; key += length) {
      const T* values = reinterpret_cast<const T*>(short_runs_[key].values) + panel * panel_size;
      if (length > 1) {
        std::copy_n(values, panel_size, gathered_ + key * kPanelWidth);
      } else {
        T* line = gathered_ + key / 2 * kCodesPerLine + key % 2;
        for (int dim = 0; dim < kPanelWidth; ++dim) line[2 * dim] = values[2 * dim];
      }
    }
    return gathered_;
  }

  template <int kRows>
  [[gnu::noinline]] void score(int first_query, int strip, const T* keys) {
    Ints sums[kRows][1][kVectorsPerPanel] = {};
    const int32_t* queries = queries_[0][first_query];
    // What is read next moves from L2 to L1: the values under the first tile, and the next keys under the
    // others.
    const int64_t distance = first_query == 0 ? cache_.keys_bytes : runs_[strip + 1].keys - runs_[strip].keys;
    const T* end = keys + num_panels_ * kPairsPerPanel * kCodesPerLine;
    do {  // as a loop that might not run, g++ spills the sums
      ahead_.after_work(kRows);
      const T* panel_end = keys + kPairsPerPanel * kCodesPerLine;
      MORAINE_UNROLL
      do {
        __builtin_prefetch(reinterpret_cast<const std::byte*>(keys) + distance);
        const Ints line[] = {load_pairs(keys), load_pairs(keys + 2 * kLanes)};
        for_each_sum<kRows, 1>([&](int row, int, int v) MORAINE_INLINE_LAMBDA {
          const Ints pair = broadcast_word(queries + row * kPairsPerPanel);
          sums[row][0][v] = add_pair_products(sums[row][0][v], line[v], pair);
        });
        ++queries;
        keys += kCodesPerLine;
      } while (keys != panel_end);
      queries += (kMaxQueries - 1) * kPairsPerPanel;
    } while (keys != end);
    auto* scores = scores_ + first_query;
    for_each_sum<kRows, 1>([&](int row, int, int v) MORAINE_INLINE_LAMBDA {
      const int64_t key = int64_t{strip} * kPanelWidth + v * kLanes;
      store(scores[row] + key, __builtin_convertvector(sums[row][0][v], Floats) * load(key_steps_ + key));
    });
  }

  // The softmax, with each value's step taken into its weight.
  void weigh(int query) {
    float* row = scores_[query];
    Floats largest_lanes[] = {load(row), load(row + kLanes)};
    for (int key = kPanelWidth; key < kKeys; key += kPanelWidth) {
      MORAINE_UNROLL
      for (int v = 0; v < 2; ++v) largest_lanes[v] = max(load(row + key + v * kLanes), largest_lanes[v]);
    }
    const float largest = max_of_lanes(max(largest_lanes[0], largest_lanes[1]));
    const float query_step = query_steps_[query];

    Floats totals{};
    Floats group_weights[kBatches];
    for (int batch = 0; batch < kBatches; ++batch) {
      ahead_.after_work(kWorkToWeigh);
      Floats stepped_totals{};
      for (int key = batch * KeySpan::kKeysPerBatch; key < (batch + 1) * KeySpan::kKeysPerBatch;
           key += kLanes) {
        const Floats weights = rough_exp((load(row + key) - largest) * query_step);
        const Floats stepped = weights * load(value_steps_ + key);
        store(row + key, stepped);
        totals += weights;
        stepped_totals += stepped;
      }
      group_weights[batch] = stepped_totals;
    }
    span_.sums.largest_score(query) = largest * query_step;
    span_.sums.total_weight(query) = sum_of_lanes(totals);
    round_weights(query, group_weights);
  }

  // A group's scale keeps its total weight exact, since equal weights all round one way.
  MORAINE_INLINE void round_weights(int query, const Floats (&group_weights)[kBatches]) {
    Floats scales[kBatches];
    Floats all_scales{};
    const float* weights = scores_[query];
    for (int batch = 0; batch < kBatches; ++batch) {
      const Floats factors = kGroupWeight / max(broadcast(kLeastWeights), group_weights[batch]);
      UnsignedInts totals{};
      MORAINE_UNROLL
      for (int strip = 0; strip < kStripsPerBatch; ++strip, weights += kPanelWidth) {
        const auto low = UnsignedInts(multiply_add(load(weights), factors, broadcast(kRounder)));
        const auto high = UnsignedInts(multiply_add(load(weights + kLanes), factors, broadcast(kRounder)));
        const UnsignedInts both = low | high << 8;
        totals += low + high;
        store_int16(weights_[batch][query].codes[strip], Ints(both));
      }
      scales[batch] =
          group_weights[batch] / max(broadcast(1), __builtin_convertvector(Ints(totals & 0xffff), Floats));
      all_scales += scales[batch];
    }
    // The scales add up to about kLargestCode, so that the span's sums fit 32 bits.
    const float step = std::max(sum_of_lanes(all_scales), kLeastWeights) / kLargestCode;
    for (int batch = 0; batch < kBatches; ++batch) {
      store_int16(weights_[batch][query].scales, round_to_int16(scales[batch] / step));
    }
    weight_steps_[query] = step * kValueUnit;
  }

  // Each pair of keys joins the pair that comes half a strip later.
  [[gnu::noinline]] void round_values(int strip) {
    constexpr int kHalfStrip = kWordsPerStrip * kCodesPerLine;
    for (int panel = 0; panel < num_panels_; ++panel) {
      ahead_.after_work(kWorkToRound);
      const T* values = has_short_runs() ? gather_values(panel) : values_of(strip, panel);
      auto& lines = values_[panel][strip];
      for_each_sum<kWordsPerStrip, 1>([&](int word, int, int v) MORAINE_INLINE_LAMBDA {
        const T* first = values + word * kCodesPerLine + v * 2 * kLanes;
        const auto low = Halves(load_pairs(first));
        const auto high = Halves(load_pairs(first + kHalfStrip));
        lines[word][v] =
            Ints(kValueUnit == 1 ? (low & 0xff) | high << 8 : (low + 128) >> 8 | ((high + 128) & 0xff00));
      });
    }
  }

  template <int kRows>
  [[gnu::noinline]] void add_values(int first_query, int panel) {
    Ints totals[kRows][1][kVectorsPerPanel] = {};
    for (int64_t batch = 0; batch < kBatches; ++batch) {
      const Weights* weights = weights_[batch] + first_query;
      const auto* values = values_[panel] + batch * kStripsPerBatch;
      for (int64_t word = 0; word < kWordsPerStrip; ++word) {
        ahead_.after_work(kRows);
        Ints sums[kRows][1][kVectorsPerPanel] = {};
        MORAINE_UNROLL
        for (int strip = 0; strip < kStripsPerBatch; ++strip) {
          const Ints line[] = {values[strip][word][0], values[strip][word][1]};
          for_each_sum<kRows, 1>([&](int row, int, int v) MORAINE_INLINE_LAMBDA {
            const Ints codes = broadcast_word(&weights[row].codes[strip][word]);
            sums[row][0][v] = BlockDot<4>::add(sums[row][0][v], codes, line[v]);
          });
        }
        for_each_sum<kRows, 1>([&](int row, int, int v) MORAINE_INLINE_LAMBDA {
          totals[row][0][v] += NibbleDot::scale(sums[row][0][v], broadcast_word(&weights[row].scales[word]));
        });
      }
    }
    float* first_sum = span_.sums.values(first_query) + panel * kPanelWidth;
    const int64_t stride = SpanSums::stride(cache_.head_dim);
    for_each_sum<kRows, 1>([&](int row, int, int v) MORAINE_INLINE_LAMBDA {
      store(first_sum + row * stride + v * kLanes,
            __builtin_convertvector(totals[row][0][v], Floats) * weight_steps_[first_query + row]);
    });
  }

  const KeySpan& span_;
  const CacheLayer& cache_;
  const int num_queries_;
  const int num_panels_;
  PacedFetch ahead_;

  CacheLayer::Run runs_[2 * kStrips + PacedFetch::kStreams];  // the first of each strip, and some that follow
  CacheLayer::Run short_runs_[kPanelWidth];                   // of one strip, by their first key
  float query_steps_[kMaxQueries];
  float weight_steps_[kMaxQueries];
  Weights weights_[kBatches][kMaxQueries];
  alignas(kLineBytes) int32_t queries_[kMaxPanels][kMaxQueries][kPairsPerPanel];
  alignas(kLineBytes) float key_steps_[kKeys + kPanelWidth];
  alignas(kLineBytes) float value_steps_[kKeys + kPanelWidth];

  // Padded, so that rows fall into different sets of the L1 cache.
  alignas(kLineBytes) float scores_[kMaxQueries][kKeys + kPanelWidth];
  alignas(kLineBytes) Ints values_[kMaxPanels][kStrips + 1][kWordsPerStrip][kVectorsPerPanel];

  alignas(kLineBytes) T gathered_[kMaxPanels * kPanelWidth * kPanelWidth];  // from short runs
};

template <typename T>
void attend_in_integers(const KeySpan& span) {
  if constexpr (sizeof(NibbleDot::Sum) == sizeof(int16_t)) {
    using Distant = DistantAttention<T>;
    static_assert(sizeof(Distant) <= KeySpan::kWorkspaceFloats * sizeof(float));
    const std::span positions = span.query_positions;
    const auto num_near = static_cast<int>(
        std::ranges::lower_bound(positions, Distant::first_position(span)) - positions.begin());
    if (num_near > 0) IntegerAttention<T>(span.of_queries({0, num_near})).run();
    if (num_near == std::ssize(positions)) return;
    const KeySpan distant = span.of_queries({num_near, static_cast<int>(positions.size())});
    (new (span.workspace) Distant(distant))->run();
  } else {
    IntegerAttention<T>(span).run();
  }
}

}  // namespace moraine::cpu::MORAINE_ISA
