#pragma once

#include "device/cuda/kernels/paged_cache.cuh"
#include "device/cuda/kernels/shortlist.cuh"
#include "device/cuda/kernels/weight_readers.cuh"

// The indexer of sparse attention. A block scores a token's keys, a thread for each, and keeps only the best
// so far. So no memory grows with the context, which a graph never sees. Where tokens are few, several blocks
// each take a split of the keys, and one more chooses among their shortlists.
namespace moraine::cuda {
namespace key_selection {

using products::kStepChunks;

inline constexpr int kThreads = Shortlist::kBins;
inline constexpr int kMaxSplits = 16;
inline constexpr int kStepDims = 8 * kStepChunks;
inline constexpr int kHeadsAtOnce = 64;

__host__ __device__ inline int num_steps(const KeySelection& op) {
  return (op.cache.row_dim + kStepDims - 1) / kStepDims;
}
__host__ __device__ inline int padded_heads(const KeySelection& op) { return (op.num_heads + 7) / 8 * 8; }

// One with few more keys than it keeps would only add to the last block's work.
__device__ inline int split_size(const KeySelection& op, int num_keys) {
  const int size = max((num_keys + op.num_splits - 1) / op.num_splits, 2 * op.top_k);
  return (size + kThreads - 1) / kThreads * kThreads;
}

__device__ inline float query_value(const KeySelection& op, int token, int head, int i) {
  return op.queries[(int64_t{token} * op.num_heads + head) * op.cache.row_dim + i] *
         scale_of(op.cache, op.cache.keys, 0, i);
}

__device__ inline float weighted(const KeySelection& op, int token, int head, float product) {
  if (head >= op.num_heads) return 0;
  return fmaxf(product, 0) * (op.weights != nullptr ? op.weights[int64_t{token} * op.num_heads + head] : 1);
}

// In fp32, for any cache.
struct PlainScorer {
  __device__ static void prepare(const KeySelection& /*op*/, int /*token*/) {}

  __device__ static float score(const KeySelection& op, int token, int key, int end) {
    if (key >= end) return 0;
    const int64_t entry = slot_of(*op.step, op.cache, token, key) * op.cache.row_dim;
    float score = 0;
    for (int head = 0; head < op.num_heads; ++head) {
      float product = 0;
      for (int i = 0; i < op.cache.row_dim; ++i) {
        product += query_value(op, token, head, i) * cached(op.cache, op.cache.keys, entry, 0, i);
      }
      score += weighted(op, token, head, product);
    }
    return score;
  }
};

// Keys stream into tensor cores as the weights of a product do. The heads are its tokens, and lie in shared
// memory as [step][head][chunk].
template <Type kType>
struct TensorScorer {
  __device__ static uint4* queries(const KeySelection& op) {
    return shared_at<uint4>(Shortlist::shared_bytes(op.top_k, kThreads));
  }

  __device__ static void prepare(const KeySelection& op, int token) {
    for (int i = thread_index(); i < num_steps(op) * padded_heads(op) * kStepChunks; i += kThreads) {
      const int head = i / kStepChunks % padded_heads(op);
      const int first = i / kStepChunks / padded_heads(op) * kStepDims + i % kStepChunks * 8;
      const bool is_there = head < op.num_heads && first < op.cache.row_dim;
      queries(op)[i] = narrowed_eight(
          [&](int j) { return is_there ? query_value(op, token, head, first + j) : 0; }, kType);
    }
    __syncthreads();
  }

  // Adds this lane's share of the scores of two keys, over the heads from `first_head` on.
  __device__ static void add_heads(float (&scores)[2], const KeySelection& op, int token,
                                   const uint4* const (&keys)[2], int first_head) {
    constexpr int kSteps = products::kStreamSteps;
    float sums[kHeadsAtOnce / 8][4] = {};
    for (int first = 0; first < num_steps(op); first += kSteps) {
      uint4 chunks[2][kSteps] = {};
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i) {
        const int chunk = (first + i / 2) * kStepChunks + lane_index() % 4;
        if (chunk * 8 < op.cache.row_dim) chunks[i % 2][i / 2] = keys[i % 2][chunk];
      }
#pragma unroll
      for (int i = 0; i < kSteps; ++i) {
        if (first + i >= num_steps(op)) break;
        const uint4* own =
            queries(op) + ((first + i) * padded_heads(op) + first_head) * kStepChunks + lane_index();
#pragma unroll
        for (int j = 0; j < kHeadsAtOnce / 8; ++j) {
          if (first_head + j * 8 >= op.num_heads) break;
          products::multiply_step<products::Stored<kType>>(sums[j], chunks[0][i], chunks[1][i],
                                                           own[j * kWarpSize]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kHeadsAtOnce / 2; ++i) {
      const int head = first_head + i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
      scores[i % 4 / 2] += weighted(op, token, head, sums[i / 4][i % 4]);
    }
  }

  // Four lanes share two rows of an instruction, so in two rounds they score their own four keys.
  __device__ static float score(const KeySelection& op, int token, int key, int end) {
    if (key - lane_index() >= end) return 0;
    const auto row_of_key = [&](int index) {
      const int64_t slot = slot_of(*op.step, op.cache, token, min(key - lane_index() % 4 + index, end - 1));
      return reinterpret_cast<const uint4*>(op.cache.keys.data + slot * op.cache.row_dim * 2);
    };
    float own = 0;
    for (int index = 0; index < 4; index += 2) {
      const uint4* const keys[2] = {row_of_key(index), row_of_key(index + 1)};
      float scores[2] = {};
      for (int head = 0; head < op.num_heads; head += kHeadsAtOnce) add_heads(scores, op, token, keys, head);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float score = warp_reduce<4>(scores[i], Plus());
        if (lane_index() % 4 == index + i) own = score;
      }
    }
    return own;
  }
};

// The positions of `count` keys, then those that have no key yet, then nothing.
template <typename KeyAt>
__device__ void write_selection(const KeySelection& op, int token, int count, KeyAt key_at) {
  const int each = op.positions_each;
  const int end = op.step->tokens[token].position + 1;
  for (int i = thread_index(); i < op.width; i += num_threads()) {
    const int in_tail = end / each * each + i - count * each;
    int entry = op.with_tail && in_tail < end ? in_tail : -1;
    if (i < count * each) entry = key_at(i / each) * each + i % each;
    op.selection[int64_t{token} * op.width + i] = entry;
  }
}

__device__ inline void write_selection(const KeySelection& op, int token, Shortlist& best) {
  write_selection(op, token, best.close(), [](int i) { return Shortlist::list()[i].key; });
}

template <typename Scorer>
__global__ void __launch_bounds__(kThreads) score_kernel(const KeySelection op) {
  const int token = static_cast<int>(blockIdx.x);
  if (token >= op.step->num_tokens) return;
  const int num_keys = count_entries(*op.step, op.cache, token);
  const int size = split_size(op, num_keys);
  const int begin = static_cast<int>(blockIdx.y) * size;
  const int end = min(begin + size, num_keys);
  if (begin > 0 && begin >= end) return;
  if (num_keys <= op.top_k) return write_selection(op, token, num_keys, [](int i) { return i; });

  Scorer::prepare(op, token);
  Shortlist best(op.top_k);
  for (int first = begin; first < end; first += kThreads) {
    const int key = first + thread_index();
    best.offer({Shortlist::rank_of(Scorer::score(op, token, key, end)), key < end ? key : -1});
  }
  if (num_keys <= size) return write_selection(op, token, best);
  const int count = best.close();
  Shortlist::Candidate* const own = op.shortlists + (int64_t{token} * op.num_splits + blockIdx.y) * op.top_k;
  for (int i = thread_index(); i < op.top_k; i += kThreads) {
    own[i] = i < count ? Shortlist::list()[i] : Shortlist::Candidate{0, -1};
  }
}

__global__ void __launch_bounds__(kMaxThreads) merge_kernel(const KeySelection op) {
  const int token = static_cast<int>(blockIdx.x);
  if (token >= op.step->num_tokens) return;
  const int num_keys = count_entries(*op.step, op.cache, token);
  const int size = split_size(op, num_keys);
  if (num_keys <= size) return;
  const Shortlist::Candidate* candidates = op.shortlists + int64_t{token} * op.num_splits * op.top_k;
  const int count = (num_keys + size - 1) / size * op.top_k;
  Shortlist best(op.top_k);
  for (int first = 0; first < count; first += num_threads()) {
    best.offer(first + thread_index() < count ? candidates[first + thread_index()]
                                              : Shortlist::Candidate{0, -1});
  }
  write_selection(op, token, best);
}

}  // namespace key_selection

void launch(const Queue& queue, KeySelection op, int num_tokens) {
  using namespace key_selection;
  constexpr int kBlocksPerMultiprocessor = 4;
  if (num_tokens == 0) return;
  const int64_t split_bytes = int64_t{num_tokens} * op.top_k * int64_t{sizeof(Shortlist::Candidate)};
  const int64_t wanted = queue.num_multiprocessors * kBlocksPerMultiprocessor / num_tokens;
  op.num_splits = static_cast<int>(
      std::clamp<int64_t>(std::min(wanted, queue.workspace_bytes / split_bytes), 1, kMaxSplits));
  op.shortlists = reinterpret_cast<Shortlist::Candidate*>(queue.workspace);

  const dim3 grid(num_tokens, op.num_splits);
  const Type type = op.cache.type;
  const int list_bytes = Shortlist::shared_bytes(op.top_k, kThreads);
  const int64_t with_queries = list_bytes + int64_t{num_steps(op)} * padded_heads(op) * kStepDims * 2;
  if (op.may_narrow && (type == Type::bf16 || type == Type::f16) && op.cache.row_dim % 8 == 0 &&
      with_queries <= queue.max_shared_bytes) {
    start_kernel(
        queue,
        type == Type::bf16 ? score_kernel<TensorScorer<Type::bf16>> : score_kernel<TensorScorer<Type::f16>>,
        grid, kThreads, with_queries, op);
  } else {
    start_kernel(queue, score_kernel<PlainScorer>, grid, kThreads, list_bytes, op);
  }
  if (op.num_splits == 1) return;
  const int threads = threads_for(std::max(op.top_k / 2, kThreads));
  start_kernel(queue, merge_kernel, dim3(num_tokens), threads, Shortlist::shared_bytes(op.top_k, threads),
               op);
}

}  // namespace moraine::cuda
