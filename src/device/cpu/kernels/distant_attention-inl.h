#pragma once

#include "device/cpu/kernels/byte_weights-inl.h"
#include "device/cpu/kernels/paced_fetch-inl.h"

namespace moraine::cpu::MORAINE_ISA {

// Attention over a whole span that lies well behind its queries. Scores are as exact as elsewhere, but
// weights are rounded to bytes and values have only their high ones, which multiply twice as fast. A tile is
// two vectors wide: a strip of keys for scores, and as many dims, a band, for values.
template <typename T>
class DistantAttention {
 public:
  // The span is distant from the queries at this position and after. It ends 256 keys before, or more, as the
  // latest keys get the most weight.
  static int first_position(const KeySpan& span) {
    constexpr int kNever = std::numeric_limits<int>::max();
    const int dim = span.cache.head_dim;
    const bool fits = dim % kTileWidth == 0 && dim <= kMaxPanels * kPanelWidth && span.window == kNever;
    return fits ? span.first_key + kKeys + 256 : kNever;
  }

  explicit DistantAttention(const KeySpan& span)
      : span_(span),
        cache_(span.cache),
        num_queries_(static_cast<int>(span.query_positions.size())),
        num_panels_(cache_.head_dim / kPanelWidth),
        num_bands_(cache_.head_dim / kTileWidth) {
    for (int run = 0; run < std::ssize(runs_); ++run) runs_[run] = run_of(run * kPanelWidth);

    // Scores use a span up faster than it is fetched, so fetching leads by the share of the rest of the work:
    // at most a span and a set.
    const int scoring = (num_queries_ + kWorkToCopy) * num_panels_ * kStrips;
    const int rest = num_queries_ * kBatches * (num_bands_ * kWordsPerStrip + kWorkToWeigh);
    const int lead = round_up(kRuns * rest / (scoring + rest), PacedFetch::kStreams) + PacedFetch::kStreams;
    const int64_t bytes_read = cache_.run_bytes - (sizeof(T) == 1 ? 0 : cache_.low_bytes_offset());
    ahead_ = PacedFetch(std::span(runs_).subspan(lead, kRuns), bytes_read, scoring + rest);
  }

  void run() {
    for (int query = 0; query < num_queries_; ++query) copy_query(query);
    for (int strip = 0; strip < kStrips; ++strip) {
      for (int run = 0; run < kTilePanels; ++run) strip_[run] = open_run(strip * kTilePanels + run);
      for_each_tile_of_queries([&]<int kRows>(int query) { score<kRows>(query, strip); });
      copy_values(strip);
    }
    for (int query = 0; query < num_queries_; ++query) weigh(query);
    for (int band = 0; band < num_bands_; ++band) {
      for_each_tile_of_queries([&]<int kRows>(int query) { add_values<kRows>(query, band); });
    }
  }

 private:
  // A run is 16 keys, and a panel 16 dims.
  static constexpr int kTileWidth = ByteWeights::kKeysPerStrip;
  static constexpr int kTilePanels = ceil_div(kTileWidth, kPanelWidth);  // or runs
  static constexpr int kMaxPanels = 32;
  static constexpr int kMaxQueries = KeySpan::kMaxQueries;
  static constexpr int kKeys = KeySpan::kLength;
  static constexpr int kRuns = kKeys / kPanelWidth;
  static constexpr int kStrips = kKeys / kTileWidth;
  static constexpr int kBatches = ByteWeights::kBatches;
  static constexpr int kWordsPerStrip = ByteWeights::kWordsPerStrip;
  static constexpr int kPairsPerPanel = kPanelWidth / 2;
  static constexpr int kCodesPerLine = 2 * kPanelWidth;
  static constexpr int kCodesPerPanel = kPanelWidth * kPanelWidth;
  static constexpr int kValueUnit = sizeof(T) == 1 ? 1 : 256;

  // In the time that one query takes for 16 vectors of products.
  static constexpr int kWorkToWeigh = 16;  // a batch
  static constexpr int kWorkToCopy = 2;    // a panel of a strip's values

  struct WholeRun {
    const T* keys;
    const int8_t* values;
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

  CacheLayer::Run run_of(int key) const {
    const int position = std::min(span_.first_key + key, span_.query_positions.back());
    return cache_.run(span_.blocks[position / cache_.block_size], span_.head, position % cache_.block_size);
  }

  // Also reads its steps.
  WholeRun open_run(int run) {
    if (cache_.run_length < kPanelWidth) return gather_short_runs(run);
    read_steps<T>(cache_, runs_[run], key_steps_ + run * kPanelWidth, value_steps_ + run * kPanelWidth);
    return {reinterpret_cast<const T*>(runs_[run].keys), reinterpret_cast<const int8_t*>(runs_[run].values)};
  }

  [[gnu::noinline]] WholeRun gather_short_runs(int run) {
    constexpr RunLayout kWhole{kPanelWidth, true};
    const RunLayout layout = cache_.run_layout();
    auto& [keys, values] = gathered_[run % kTilePanels];
    for (int first = 0; first < kPanelWidth; first += layout.length) {
      const int key = run * kPanelWidth + first;
      const CacheLayer::Run part = run_of(key);
      read_steps<T>(cache_, part, key_steps_ + key, value_steps_ + key);
      for (int dim = 0; dim < cache_.head_dim; dim += 2) {
        std::copy_n(reinterpret_cast<const T*>(part.keys) + layout.key(0, dim), 2 * layout.length,
                    keys + kWhole.key(first, dim));
      }
      for (int dim = 0; dim < cache_.head_dim; dim += kPanelWidth) {
        const int8_t* from = reinterpret_cast<const int8_t*>(part.values) + layout.value(0, dim);
        int8_t* to = values + kWhole.value(first, dim);
        if (layout.length > 1) {
          std::copy_n(from, layout.length * kPanelWidth, to);
        } else {
          for (int i = 0; i < kCodesPerLine; i += 2) to[i] = from[i];
        }
      }
    }
    return {keys, values};
  }

  template <int kRows>
  [[gnu::noinline]] void score(int first_query, int strip) {
    Ints sums[kRows][kTilePanels][kVectorsPerPanel] = {};
    const int32_t* queries = queries_[0][first_query];
    const T* keys[kTilePanels];
    const std::byte* next[kTilePanels];
    MORAINE_UNROLL
    for (int run = 0; run < kTilePanels; ++run) {
      // What is read next moves from L2 to L1: the values under the first tile, and the next keys under the
      // others.
      const CacheLayer::Run* own = runs_ + strip * kTilePanels + run;
      keys[run] = strip_[run].keys;
      next[run] = first_query == 0 ? own->values : own[kTilePanels].keys;
    }
    const int64_t next_line_bytes = kCodesPerLine * (first_query == 0 ? 1 : sizeof(T));
    int64_t offset = 0;
    const int64_t end = int64_t{num_panels_} * kCodesPerPanel;
    do {  // as a loop that might not run, g++ spills the sums
      ahead_.after_work(kRows);
      MORAINE_UNROLL
      for (int pair = 0; pair < kPairsPerPanel; ++pair) {
        Ints lines[kTilePanels][kVectorsPerPanel];
        for_each_sum<1, kTilePanels>([&](int, int run, int v) MORAINE_INLINE_LAMBDA {
          if (v == 0) __builtin_prefetch(std::exchange(next[run], next[run] + next_line_bytes));
          lines[run][v] = load_pairs(keys[run] + offset + pair * kCodesPerLine + v * 2 * kLanes);
        });
        for_each_sum<kRows, kTilePanels>([&](int row, int run, int v) MORAINE_INLINE_LAMBDA {
          const Ints codes = broadcast_word(queries + row * kPairsPerPanel + pair);
          sums[row][run][v] = add_pair_products(sums[row][run][v], lines[run][v], codes);
        });
      }
      queries += kMaxQueries * kPairsPerPanel;
      offset += kCodesPerPanel;
    } while (offset != end);
    auto* scores = scores_ + first_query;
    for_each_sum<kRows, kTilePanels>([&](int row, int run, int v) MORAINE_INLINE_LAMBDA {
      const int64_t key = int64_t{strip} * kTileWidth + run * kPanelWidth + v * kLanes;
      store(scores[row] + key, __builtin_convertvector(sums[row][run][v], Floats) * load(key_steps_ + key));
    });
  }

  // The softmax, with each value's step taken into its weight.
  void weigh(int query) {
    float* row = scores_[query];
    Floats largest_lanes[] = {load(row), load(row + kLanes)};
    for (int key = kTileWidth; key < kKeys; key += kTileWidth) {
      MORAINE_UNROLL
      for (int v = 0; v < 2; ++v) largest_lanes[v] = max(load(row + key + v * kLanes), largest_lanes[v]);
    }
    const float largest = max_of_lanes(max(largest_lanes[0], largest_lanes[1]));
    const float query_step = query_steps_[query];

    Floats totals{};
    ByteWeights::Lanes batches[kBatches];
    for (int batch = 0, key = 0; batch < kBatches; ++batch) {
      ahead_.after_work(kWorkToWeigh);
      ByteWeights::Lanes lanes{};
      for (const int end = key + ByteWeights::kKeysPerBatch; key < end; key += kLanes) {
        const Floats weights = rough_exp((load(row + key) - largest) * query_step);
        const Floats stepped = weights * load(value_steps_ + key);
        store(row + key, stepped);
        totals += weights;
        lanes.take(stepped);
      }
      batches[batch] = lanes;
    }
    span_.sums.largest_score(query) = largest * query_step;
    span_.sums.total_weight(query) = sum_of_lanes(totals);
    weights_[query].round(row, batches);
  }

  // Each pair of keys joins the pair that comes half a strip later.
  [[gnu::noinline]] void copy_values(int strip) {
    const int8_t* first_half = strip_[0].values;
    const int8_t* second_half = strip_[kTilePanels - 1].values + kLanes % kPanelWidth * kPanelWidth;
    for (int64_t panel = 0; panel < num_panels_; ++panel) {
      ahead_.after_work(kWorkToCopy);
      auto& words = values_[panel / kTilePanels][strip];
      for_each_sum<kWordsPerStrip, 1>([&](int word, int, int v) MORAINE_INLINE_LAMBDA {
        const int64_t offset = panel * kCodesPerPanel + word * kCodesPerLine + v * 2 * kLanes;
        const auto low = Halves(load_pairs(first_half + offset));
        const auto high = Halves(load_pairs(second_half + offset));
        words[word][panel % kTilePanels][v] = Ints((low & 0xff) | high << 8);
      });
    }
  }

  template <int kRows>
  [[gnu::noinline]] void add_values(int first_query, int band) {
    const ByteWeights* weights = weights_ + first_query;
    ByteWeights::Total totals[kRows][kTilePanels][kVectorsPerPanel] = {};
    for (int64_t batch = 0; batch < kBatches; ++batch) {
      const auto* values = values_[band] + batch * ByteWeights::kStripsPerBatch;
      for (int64_t word = 0; word < kWordsPerStrip; ++word) {
        ahead_.after_work(kRows);
        Ints sums[kRows][kTilePanels][kVectorsPerPanel] = {};
        MORAINE_UNROLL
        for (int strip = 0; strip < ByteWeights::kStripsPerBatch; ++strip) {
          Ints lines[kTilePanels][kVectorsPerPanel];
          for_each_sum<1, kTilePanels>([&](int, int panel, int v) MORAINE_INLINE_LAMBDA {
            lines[panel][v] = values[strip][word][panel][v];
          });
          for_each_sum<kRows, kTilePanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
            const Ints codes = weights[row].codes(batch, strip, word);
            sums[row][panel][v] = BlockDot<4>::add(sums[row][panel][v], codes, lines[panel][v]);
          });
        }
        for_each_sum<kRows, kTilePanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
          totals[row][panel][v] =
              weights[row].add_scaled(totals[row][panel][v], sums[row][panel][v], batch, word);
        });
      }
    }
    float* first_sum = span_.sums.values(first_query) + band * kTileWidth;
    const int64_t stride = SpanSums::stride(cache_.head_dim);
    for_each_sum<kRows, kTilePanels>([&](int row, int panel, int v) MORAINE_INLINE_LAMBDA {
      store(first_sum + row * stride + panel * kPanelWidth + v * kLanes,
            weights[row].value_of(totals[row][panel][v]) * float{kValueUnit});
    });
  }

  const KeySpan& span_;
  const CacheLayer& cache_;
  const int num_queries_;
  const int num_panels_;
  const int num_bands_;
  PacedFetch ahead_;

  CacheLayer::Run runs_[2 * kRuns + PacedFetch::kStreams];  // at every 16th key, and some way past the span
  WholeRun strip_[kTilePanels];
  float query_steps_[kMaxQueries];
  ByteWeights weights_[kMaxQueries];
  alignas(kLineBytes) int32_t queries_[kMaxPanels][kMaxQueries][kPairsPerPanel];
  alignas(kLineBytes) float key_steps_[kKeys + kPanelWidth];
  alignas(kLineBytes) float value_steps_[kKeys + kPanelWidth];

  // Padded, so that rows fall into different sets of the L1 cache.
  alignas(kLineBytes) float scores_[kMaxQueries][kKeys + kPanelWidth];
  alignas(kLineBytes)
      Ints values_[kMaxPanels / kTilePanels][kStrips + 1][kWordsPerStrip][kTilePanels][kVectorsPerPanel];

  struct {
    alignas(kLineBytes) T keys[kMaxPanels * kCodesPerPanel];
    alignas(kLineBytes) int8_t values[kMaxPanels * kCodesPerPanel];
  } gathered_[kTilePanels];
};

template <typename T>
void attend_in_integers(const KeySpan& span) {
  if constexpr (ByteWeights::kKeysPerStrip >= kPanelWidth) {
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
