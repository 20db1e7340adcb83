#pragma once

#include "device/cuda/kernels/numbers.cuh"

// A block draws one token. Weights are summed as integers, so no order of additions can change a draw, and
// top-k and top-p find their cut digit by digit instead of sorting.
namespace moraine::cuda {
namespace sampling {

using Mass = unsigned long long;  // atomicAdd's type

inline constexpr int kDigitBits = 10;
inline constexpr int kTokenBits = 30;
inline constexpr int kKeyBits = 60;  // a weight of at most 1 has 30 bits too
inline constexpr int kNumBins = 1 << kDigitBits;
inline constexpr float kMassOfOne = 0x1p40F;

struct Scratch {
  Mass masses[kNumBins];
  int counts[kNumBins];
  Mass left;
  int digit;
  int count;
};

struct Candidates {
  const float* logits;
  int size;
  float largest;
  float factor;
  uint64_t least_key;

  // Keys order tokens by weight, and equals by the lower token.
  template <typename Visit>
  __device__ void visit(int token, Visit use) const {
    const float weight = expf((logits[token] - largest) * factor);
    const uint64_t key = uint64_t{__float_as_uint(weight)} << kTokenBits | ((1 << kTokenBits) - 1 - token);
    const auto mass = static_cast<Mass>(weight * kMassOfOne);
    if (key >= least_key && mass > 0) use(key, mass);
  }
};

// By the digit at `shift`, of the candidates whose higher digits are those of `prefix`.
__device__ inline void fill_bins(const Candidates& candidates, uint64_t prefix, int shift, bool by_mass,
                                 Scratch& scratch) {
  for (int token = thread_index(); token < candidates.size; token += num_threads()) {
    candidates.visit(token, [&](uint64_t key, Mass mass) {
      if (key >> (shift + kDigitBits) != prefix >> (shift + kDigitBits)) return;
      atomicAdd(&scratch.counts[key >> shift & (kNumBins - 1)], 1);
      if (by_mass) atomicAdd(&scratch.masses[key >> shift & (kNumBins - 1)], mass);
    });
  }
}

// The least key of the fewest candidates, heaviest first, that make `goal` in mass, or else in number.
__device__ inline uint64_t cut_at(const Candidates& candidates, Mass goal, bool by_mass) {
  Scratch& scratch = *shared_at<Scratch>(kReductionBytes);
  const int bins_per_thread = kNumBins / num_threads();
  const int top_bin = kNumBins - 1 - thread_index() * bins_per_thread;
  const auto size_of = [&](int bin) { return by_mass ? scratch.masses[bin] : Mass(scratch.counts[bin]); };
  uint64_t prefix = 0;
  for (int shift = kKeyBits - kDigitBits; shift >= 0; shift -= kDigitBits) {
    for (int bin = top_bin; bin > top_bin - bins_per_thread; --bin) {
      scratch.masses[bin] = scratch.counts[bin] = 0;
    }
    __syncthreads();
    fill_bins(candidates, prefix, shift, by_mass, scratch);
    __syncthreads();
    Mass own = 0;
    for (int bin = top_bin; bin > top_bin - bins_per_thread; --bin) own += size_of(bin);
    Scanned<Mass> heavier = block_scan(own);
    if (heavier.total < goal) return candidates.least_key;
    for (int bin = top_bin; bin > top_bin - bins_per_thread; heavier.before += size_of(bin--)) {
      if (heavier.before >= goal || heavier.before + size_of(bin) < goal) continue;
      scratch.left = goal - heavier.before;
      scratch.digit = bin;
      scratch.count = scratch.counts[bin];
    }
    __syncthreads();
    prefix |= static_cast<uint64_t>(scratch.digit) << shift;
    goal = scratch.left;
    if (scratch.count == 1) break;
  }
  return prefix > candidates.least_key ? prefix : candidates.least_key;
}

// Each thread has a run of consecutive tokens, since a draw walks through them in order, as the host's does.
struct Run {
  int begin;
  int end;
  Mass mass;
  Scanned<Mass> scanned;
};

__device__ inline Run weigh_own_run(const Candidates& candidates) {
  const int size = (candidates.size + num_threads() - 1) / num_threads();
  Run run{thread_index() * size, min((thread_index() + 1) * size, candidates.size), 0, {}};
  for (int token = run.begin; token < run.end; ++token) {
    candidates.visit(token, [&](uint64_t /*key*/, Mass mass) { run.mass += mass; });
  }
  run.scanned = block_scan(run.mass);
  return run;
}

__device__ inline void draw(Candidates candidates, const DrawRequest& request, int* drawn) {
  if (request.top_k > 0) candidates.least_key = cut_at(candidates, request.top_k, false);
  if (request.top_p < 1) {
    const double nucleus = static_cast<double>(weigh_own_run(candidates).scanned.total) * request.top_p;
    candidates.least_key = cut_at(candidates, Larger()(static_cast<Mass>(ceil(nucleus)), Mass{1}), true);
  }
  const Run run = weigh_own_run(candidates);
  Mass goal = static_cast<Mass>(request.uniform * static_cast<double>(run.scanned.total));
  if (goal >= run.scanned.total) goal = run.scanned.total - 1;
  if (goal < run.scanned.before || goal >= run.scanned.before + run.mass) return;
  Mass passed = run.scanned.before;
  int token = run.begin;
  for (; passed <= goal; ++token) {
    candidates.visit(token, [&](uint64_t /*key*/, Mass mass) { passed += mass; });
  }
  *drawn = token - 1;
}

__global__ void __launch_bounds__(kMaxThreads) sample_kernel(const Sampling op) {
  const DrawRequest request = op.requests[blockIdx.x];
  const float* logits = op.logits + int64_t{request.row} * op.vocab_size;
  float own_largest = -INFINITY;
  int own_token = 0;
  for_columns(
      op.vocab_size, [=](int i) { return fabsf(logits[i]) <= kLargestFloat ? logits[i] : INFINITY; },
      [&](int i, float logit) {
        if (logit <= own_largest) return;
        own_largest = logit;
        own_token = i;
      });
  const float largest = block_reduce(own_largest, Larger());
  const bool is_finite = fabsf(largest) <= kLargestFloat;
  if (!is_finite || request.temperature == 0) {
    const int token = -block_reduce(own_largest == largest ? -own_token : -op.vocab_size, Larger());
    if (thread_index() == 0) op.tokens[blockIdx.x] = is_finite ? token : -1;
    return;
  }
  const uint64_t least_key = uint64_t{__float_as_uint(fabsf(request.min_p))} << kTokenBits;
  draw({logits, op.vocab_size, largest, fminf(1 / request.temperature, kLargestFloat), least_key}, request,
       op.tokens + blockIdx.x);
}

}  // namespace sampling

void launch(const Queue& queue, const Sampling& sampling, int num_draws) {
  // Either divides the bins evenly.
  const int threads = sampling.vocab_size > 4 * kMaxThreads ? kMaxThreads : 2 * kWarpSize;
  start_kernel(queue, sampling::sample_kernel, dim3(num_draws), threads,
               kReductionBytes + sizeof(sampling::Scratch), sampling);
}

}  // namespace moraine::cuda
