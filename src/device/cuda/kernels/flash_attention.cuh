#pragma once

#include "device/cuda/kernels/attention_parts.cuh"

// Attention on tensor cores, for prefill, decode, latents, selections and encoders alike. A block takes some
// queries of one sequence that share a key head, whichever tokens they belong to, so a key is read once for
// them all. With a selection they are of one token. A warp has 16 queries and 128 columns of the values;
// where values are wider, warps repeat the scores.
namespace moraine::cuda::attention {

inline constexpr int kFlashWarps = 4;
inline constexpr int kFlashThreads = kFlashWarps * kWarpSize;
inline constexpr int kWarpQueries = 16;
inline constexpr int kWarpColumns = 128;

// Shared memory is the queries, then two tiles of keys, each followed by its values unless it holds them.
struct FlashShape {
  int column_parts;
  int num_queries;
  int padded_dim;
  int stride;  // 8 more, so that the rows of a matrix fall into different banks
  int tile_rows;

  __host__ __device__ explicit FlashShape(const CacheView& cache)
      : column_parts(cache.value_dim <= kWarpColumns       ? 1
                     : cache.value_dim <= 2 * kWarpColumns ? 2
                                                           : 4),
        num_queries(kFlashWarps / column_parts * kWarpQueries),
        padded_dim(((cache.key_dim > cache.value_dim ? cache.key_dim : cache.value_dim) + 15) / 16 * 16),
        stride(padded_dim + 8),
        tile_rows(cache.values.data == cache.keys.data && cache.value_dim <= cache.key_dim ? kTileKeys
                                                                                           : 2 * kTileKeys) {}

  int shared_bytes() const { return (num_queries + 2 * tile_rows) * stride * 2; }
};

// A block's queries, counted within the sequence as token * group + head of the group.
struct QueryTile {
  StepSequence sequence;
  int group;
  int first;
  int count;

  __device__ int token(int i) const { return sequence.first_row + (first + min(i, count - 1)) / group; }
  __device__ int64_t query(const Attention& op, int i) const {
    return int64_t{token(i)} * op.num_heads + static_cast<int>(blockIdx.y) * group + (first + i) % group;
  }
};

// Sequence s has the blocks from first_row * group / size + s on, which leaves it enough and needs no list.
__device__ inline QueryTile query_tile(const Attention& op, int size) {
  const StepView& step = *op.step;
  const int group = op.num_heads / op.cache.num_heads;
  const int index = static_cast<int>(blockIdx.x);
  if (step.num_sequences == 0) return {};
  if (op.selection != nullptr) {
    const int tiles_per_token = (group + size - 1) / size;
    const int token = index / tiles_per_token;
    const int first_head = index % tiles_per_token * size;
    if (token >= step.num_tokens) return {};
    const StepSequence sequence = step.sequences[step.tokens[token].sequence];
    return {sequence, group, (token - sequence.first_row) * group + first_head,
            min(size, group - first_head)};
  }
  const auto first_block = [&](int s) { return step.sequences[s].first_row * group / size + s; };
  int low = 0;
  for (int high = step.num_sequences; high - low > 1;) {
    const int middle = (low + high) / 2;
    (first_block(middle) <= index ? low : high) = middle;
  }
  const int first = (index - first_block(low)) * size;
  return {step.sequences[low], group, first, min(size, step.sequences[low].num_rows * group - first)};
}

// Four threads fetch a key. What lies past the keys or their width is zero, as a weight of 0 does not undo a
// NaN.
__device__ inline void fetch_tile(const Attention& op, const FlashShape& shape, int token, Keys keys,
                                  uint16_t* tile) {
  const CacheView& cache = op.cache;
  const int head = static_cast<int>(blockIdx.y);
  const int key = thread_index() / 4;
  const bool is_there = keys.begin + key < keys.end;
  const int64_t entry = is_there ? entry_of(op, token, keys.begin + key, head) : 0;
  for (int row = key; row < shape.tile_rows; row += kTileKeys) {
    const CacheView::Side side = row < kTileKeys ? cache.keys : cache.values;
    const int width = row < kTileKeys ? cache.key_dim : cache.value_dim;
    for (int i = thread_index() % 4 * 8; i < shape.padded_dim; i += 4 * 8) {
      auto* const to = reinterpret_cast<uint4*>(tile + row * shape.stride + i);
      if (!is_there || i >= width) {
        *to = {0, 0, 0, 0};
      } else if (cache.type == Type::int8) {
        *to = narrowed_eight([&](int j) { return cached(cache, side, entry, head, i + j); }, Type::f16);
      } else {
        copy_async(to, side.data + (entry + i) * 2);
      }
    }
  }
}

// One warp's sums. Lane 4 g + t has queries g and g + 8.
template <Type kType>
struct FlashSums {
  float values[kWarpColumns / 8][4] = {};
  float highest[2] = {kNoScore, kNoScore};
  float total[2] = {};  // of this lane's keys

  __device__ static void mma(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1) {
    if constexpr (kType == Type::bf16) {
      mma_bf16(c, a, b0, b1);
    } else {
      mma_f16(c, a, b0, b1);
    }
  }

  __device__ static void score(float (&scores)[kTileKeys / 8][4], const FlashShape& shape,
                               const uint16_t* queries, const uint16_t* keys) {
    const int lane = lane_index();
    queries += lane % 16 * shape.stride + lane / 16 * 8;
    keys += (lane / 16 * 8 + lane % 8) * shape.stride + lane / 8 % 2 * 8;
    for (int i = 0; i < shape.padded_dim; i += 16) {
      const uint4 a = load_matrices(queries + i);
#pragma unroll
      for (int j = 0; j < kTileKeys / 16; ++j) {
        const uint4 b = load_matrices(keys + j * 16 * shape.stride + i);
        mma(scores[2 * j], a, b.x, b.y);
        mma(scores[2 * j + 1], a, b.z, b.w);
      }
    }
  }

  // Turns the scores of one of the two queries into weights. `seen` counts from the tile's first key.
  template <int kHalf>
  __device__ void weigh(float (&scores)[kTileKeys / 8][4], float factor, Keys seen) {
    float peak = highest[kHalf];
#pragma unroll
    for (int j = 0; j < kTileKeys / 4; ++j) {
      const int key = j / 2 * 8 + lane_index() % 4 * 2 + j % 2;
      float& x = scores[j / 2][2 * kHalf + j % 2];
      x = key >= seen.begin && key < seen.end ? x * factor : -INFINITY;
      peak = fmaxf(peak, x);
    }
    peak = warp_reduce<4>(peak, Larger());
    const float decay = exp2f(highest[kHalf] - peak);
    highest[kHalf] = peak;
    total[kHalf] *= decay;
#pragma unroll
    for (int j = 0; j < kTileKeys / 4; ++j) {
      float& x = scores[j / 2][2 * kHalf + j % 2];
      x = exp2f(x - peak);
      total[kHalf] += x;
    }
#pragma unroll
    for (int j = 0; j < kWarpColumns / 4; ++j) values[j / 2][2 * kHalf + j % 2] *= decay;
  }

  __device__ void add(const float (&weights)[kTileKeys / 8][4], const FlashShape& shape, const uint16_t* rows,
                      int num_columns) {
    rows += lane_index() % 16 * shape.stride + lane_index() / 16 * 8;
#pragma unroll
    for (int j = 0; j < kTileKeys / 16; ++j) {
      const float(&low)[4] = weights[2 * j];
      const float(&high)[4] = weights[2 * j + 1];
      const uint4 a = {narrowed_pair(low[0], low[1], kType), narrowed_pair(low[2], low[3], kType),
                       narrowed_pair(high[0], high[1], kType), narrowed_pair(high[2], high[3], kType)};
#pragma unroll
      for (int i = 0; i < kWarpColumns / 16; ++i) {
        if (i * 16 >= num_columns) break;
        const uint4 b = load_matrices_transposed(rows + j * 16 * shape.stride + i * 16);
        mma(values[2 * i], a, b.x, b.y);
        mma(values[2 * i + 1], a, b.z, b.w);
      }
    }
  }

  template <int kHalf>
  __device__ void store(const Attention& op, const QueryTile& tile, int index, int first_column) const {
    const float weight = warp_reduce<4>(total[kHalf], Plus());
    if (index >= tile.count) return;
    const int64_t query = tile.query(op, index);
    const Result result =
        result_of(op, query, highest[kHalf], weight, first_column == 0 && lane_index() % 4 == 0);
    if (result.y == nullptr) return;
#pragma unroll
    for (int j = 0; j < kWarpColumns / 4; ++j) {
      const int column = first_column + j / 2 * 8 + lane_index() % 4 * 2 + j % 2;
      if (column >= op.cache.value_dim) continue;
      result.store(column, values[j / 2][2 * kHalf + j % 2] *
                               scale_of(op.cache, op.cache.values, static_cast<int>(blockIdx.y), column));
    }
  }
};

template <Type kType>
__global__ void __launch_bounds__(kFlashThreads) flash_kernel(const Attention op) {
  const FlashShape shape(op.cache);
  const QueryTile tile = query_tile(op, shape.num_queries);
  if (tile.count <= 0) return;
  const Keys seen_by_first = visible_keys(op, tile.sequence, tile.token(0));
  const auto seen_by = [&](int i) {
    return op.selection != nullptr ? seen_by_first : visible_keys(op, tile.sequence, tile.token(i));
  };
  const Keys keys = own_split(op, {seen_by_first.begin, seen_by(tile.count - 1).end});

  uint16_t* const queries = shared_at<uint16_t>();
  const auto tile_at = [&](int first_key) {
    return queries +
           (shape.num_queries + (first_key - keys.begin) / kTileKeys % 2 * shape.tile_rows) * shape.stride;
  };
  const auto fetch = [&](int first_key) {
    if (first_key < keys.end) fetch_tile(op, shape, tile.token(0), {first_key, keys.end}, tile_at(first_key));
    commit_copies();
  };
  fetch(keys.begin);
  const int num_rows =
      keys.begin < keys.end ? (tile.count + kWarpQueries - 1) / kWarpQueries * kWarpQueries : 0;
  for (int row = warp_index(); row < num_rows; row += kFlashWarps) {
    const int64_t query = tile.query(op, row);
    for (int i = lane_index(); i < shape.padded_dim; i += kWarpSize) {
      const bool is_there = row < tile.count && i < op.cache.key_dim;
      const float value = is_there ? query_value(op, query, static_cast<int>(blockIdx.y), i) : 0;
      queries[row * shape.stride + i] = static_cast<uint16_t>(narrowed(value, kType));
    }
  }

  const int first_query = warp_index() / shape.column_parts * kWarpQueries;
  const int first_column = warp_index() % shape.column_parts * kWarpColumns;
  const bool has_work = first_query < tile.count && first_column < op.cache.value_dim;
  const int own = first_query + lane_index() / 4;
  const Keys seen[2] = {seen_by(own), seen_by(own + 8)};
  FlashSums<kType> sums;
  for (int first = keys.begin; first < keys.end; first += kTileKeys) {
    wait_for_copies<0>();
    __syncthreads();
    fetch(first + kTileKeys);
    if (!has_work) continue;
    const auto within = [&](Keys all) { return Keys{all.begin - first, min(all.end, keys.end) - first}; };
    float scores[kTileKeys / 8][4] = {};
    sums.score(scores, shape, queries + first_query * shape.stride, tile_at(first));
    sums.template weigh<0>(scores, op.scale * kLog2E, within(seen[0]));
    sums.template weigh<1>(scores, op.scale * kLog2E, within(seen[1]));
    sums.add(scores, shape, tile_at(first) + (shape.tile_rows - kTileKeys) * shape.stride + first_column,
             op.cache.value_dim - first_column);
  }
  if (!has_work) return;
  sums.template store<0>(op, tile, own, first_column);
  sums.template store<1>(op, tile, own + 8, first_column);
}

}  // namespace moraine::cuda::attention
