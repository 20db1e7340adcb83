#pragma once

#include "device/cuda/kernels/threads.cuh"

namespace moraine::cuda {

// The `top_k` best of any number of candidates, which a whole block offers in the order of their keys. They
// keep that order, and of two equals the earlier wins. It takes the start of shared memory, and a block of at
// least kBins threads.
class Shortlist {
 public:
  using Candidate = KeySelection::Candidate;

  static constexpr int kBins = 256;

  __host__ __device__ static int capacity(int top_k, int threads) {
    return top_k + (top_k > 2 * threads ? top_k : 2 * threads);
  }
  __host__ __device__ static int shared_bytes(int top_k, int threads) {
    return (kListAt + capacity(top_k, threads) * static_cast<int>(sizeof(Candidate)) + 15) / 16 * 16;
  }

  __device__ static uint32_t rank_of(float score) {
    const uint32_t bits = __float_as_uint(score);
    return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
  }

  __device__ explicit Shortlist(int top_k) : top_k_(top_k) {}

  __device__ void offer(Candidate own) {
    const bool is_kept = own.key >= 0 && own.rank >= least_rank_;
    const Scanned<int> kept = block_scan(is_kept ? 1 : 0);
    if (is_kept) list()[count_ + kept.before] = own;
    count_ += kept.total;
    if (count_ + num_threads() > capacity(top_k_, num_threads())) prune();
  }

  // Returns how many there are in list().
  __device__ int close() {
    if (count_ > top_k_) prune();
    __syncthreads();
    return count_;
  }

  __device__ static Candidate* list() { return shared_at<Candidate>(kListAt); }

 private:
  static constexpr int kListAt = kReductionBytes + kBins * 4;

  struct Cut {
    uint32_t rank;   // of the last that stays
    int num_equals;  // that stay with that rank
  };

  // A byte of the rank at a time, from the highest.
  __device__ Cut find_cut() const {
    int* const bins = shared_at<int>(kReductionBytes);
    const int own_bin = kBins - 1 - thread_index();
    Cut cut{0, top_k_};
    uint32_t known_bits = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
      if (own_bin >= 0) bins[own_bin] = 0;
      __syncthreads();
      for (int i = thread_index(); i < count_; i += num_threads()) {
        const uint32_t rank = list()[i].rank;
        if ((rank & known_bits) == cut.rank) atomicAdd(&bins[rank >> shift & 0xff], 1);
      }
      __syncthreads();
      const int count = own_bin >= 0 ? bins[own_bin] : 0;
      const int above = block_scan(count).before;
      const bool has_cut = above < cut.num_equals && cut.num_equals <= above + count;
      const int found = block_reduce(has_cut ? above * kBins + own_bin : 0, Larger());
      cut.rank |= static_cast<uint32_t>(found % kBins) << shift;
      cut.num_equals -= found / kBins;
      known_bits |= 0xffU << shift;
    }
    return cut;
  }

  // In place: a candidate moves only towards the start, and after the scan's barrier.
  __device__ void prune() {
    constexpr int kEqual = 1 << 16;  // so that one scan counts both
    const Cut cut = find_cut();
    int seen = 0;
    const auto num_kept = [&](int counts) { return counts % kEqual + min(counts / kEqual, cut.num_equals); };
    for (int first = 0; first < count_; first += num_threads()) {
      const bool is_there = first + thread_index() < count_;
      const Candidate own = is_there ? list()[first + thread_index()] : Candidate{};
      const int mark = !is_there || own.rank < cut.rank ? 0 : own.rank > cut.rank ? 1 : kEqual;
      const Scanned<int> marks = block_scan(mark);
      const int place = num_kept(seen + marks.before);
      if (num_kept(seen + marks.before + mark) > place) list()[place] = own;
      seen += marks.total;
    }
    count_ = top_k_;
    least_rank_ = cut.rank + 1;
  }

  int top_k_;
  int count_ = 0;
  uint32_t least_rank_ = 0;
};

}  // namespace moraine::cuda
