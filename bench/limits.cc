// Prints the machine's limits as JSON: how fast memory is read, and how many products a second the registers
// can sum. Usage: limits_bench THREADS
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#include "base/pages.h"

namespace {

// This file is compiled for the machine that runs it.
#ifdef __AVX512F__
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
using Floats [[gnu::vector_size(kVectorBytes)]] = float;
constexpr int kLanes = kVectorBytes / 4;

constexpr int kSums = 12;  // enough to hide the latency of each
constexpr int64_t kSteps = 10'000'000;

void keep(Floats& x) {
#ifdef __x86_64__
  asm volatile("" : "+v"(x));
#else
  asm volatile("" : "+w"(x));
#endif
}

// Billions of `units` a second, when each thread does that many. The best of a few runs.
template <typename Work>
double rate(int num_threads, int64_t units, const Work& work) {
  std::vector<double> rates(3);
  for (double& result : rates) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> threads(num_threads);
    for (int thread = 0; thread < num_threads; ++thread) threads[thread] = std::jthread(work, thread);
    threads.clear();
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    result = static_cast<double>(units) * num_threads / time.count();
  }
  return std::ranges::max(rates);
}

template <int kStreams, int kPrefetchBytes = 0>
void read(const std::byte* memory, int64_t bytes) {
  const int64_t length = bytes / kStreams;
  for (int64_t offset = 0; offset < length; offset += 64) {
#pragma GCC unroll 16
    for (int stream = 0; stream < kStreams; ++stream) {
      const std::byte* line = memory + stream * length + offset;
      if (kPrefetchBytes > 0) __builtin_prefetch(line + kPrefetchBytes);
      Floats x;
      std::memcpy(&x, line, sizeof x);  // which brings the whole line
      keep(x);
    }
  }
}

// The best of several ways, on huge pages.
double read_rate(int num_threads) {
  // Far more than any cache, and no power of two, so that the streams fall into different sets.
  const int64_t bytes = (1024 / num_threads + 1) * (int64_t{1024 + 3} << 10);
  const moraine::Pages pages(bytes * num_threads, "the test of memory");
  rate(num_threads, bytes, [&](int thread) {
    for (int64_t page = 0; page < bytes; page += 4096) pages.data()[thread * bytes + page] = std::byte{1};
  });
  double best = 0;
  for (const auto reader : {read<1, 2048>, read<4>, read<4, 512>, read<8>}) {
    best = std::max(
        best, rate(num_threads, bytes, [&](int thread) { reader(pages.data() + thread * bytes, bytes); }));
  }
  return best;
}

// With `kProducts` in each lane of one `add`.
template <int kProducts, typename Add>
double product_rate(int num_threads, const Add& add) {
  return rate(num_threads, kSteps * kSums * kLanes * kProducts, [&](int /*thread*/) {
    Floats sums[kSums] = {};
    Floats x{};
    keep(x);
    for (int64_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 16
      for (Floats& sum : sums) {
        add(sum, x);
        keep(sum);
      }
    }
  });
}

void add_floats(Floats& sum, Floats x) { sum += x * sum; }

// Four products of bytes in each lane, summed into 32 bits by the fewest instructions that the CPU has.
void add_bytes(Floats& sum, Floats x) {
#ifdef __AVX512VNNI__
  asm volatile("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(x));
#elif defined(__AVXVNNI__)
  asm volatile("%{vex%} vpdpbusd %1, %1, %0" : "+x"(sum) : "x"(x));
#elif defined(__x86_64__)
  Floats pairs;
  asm volatile("vpmaddubsw %2, %2, %1\n\tvpmaddwd %2, %1, %1\n\tvpaddd %1, %0, %0"
               : "+v"(sum), "=&v"(pairs)
               : "v"(x));
#else
  asm volatile("sdot %0.4s, %1.16b, %1.16b" : "+w"(sum) : "w"(x));
#endif
}

// Products of nibbles are small enough to be summed in 16 bits, which saves an instruction without VNNI.
void add_nibbles(Floats& sum, Floats x) {
#if defined(__x86_64__) && !defined(__AVX512VNNI__) && !defined(__AVXVNNI__)
  Floats pairs;
  asm volatile("vpmaddubsw %2, %2, %1\n\tvpaddw %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(x));
#else
  add_bytes(sum, x);
#endif
}

}  // namespace

int main(int argc, char** argv) {
  const int num_threads = argc > 1 ? std::max(std::atoi(argv[1]), 1) : 1;
  fmt::print(
      R"({{"read_gb_per_second": {:.1f}, "gmac_per_second": {{"bf16": {:.1f}, "8-bit": {:.1f}, "4-bit": {:.1f}}}}})"
      "\n",
      read_rate(num_threads), product_rate<1>(num_threads, [](Floats& sum, Floats x) { add_floats(sum, x); }),
      product_rate<4>(num_threads, [](Floats& sum, Floats x) { add_bytes(sum, x); }),
      product_rate<4>(num_threads, [](Floats& sum, Floats x) { add_nibbles(sum, x); }));
}
