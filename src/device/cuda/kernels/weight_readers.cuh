#pragma once

#include "device/cuda/kernels/matrices.cuh"

// How weights reach tensor cores.
//
// Weights are the 16 rows of a tensor-core product, and tokens its 8 columns. A sum does not care in which
// order it meets its inputs, so a lane takes 16 consecutive bytes, a chunk, of both. That needs no shuffle
// and no special layout: four lanes read 64 bytes of a row, a step, which feeds two instructions.
namespace moraine::cuda::products {

inline constexpr int kChunkBytes = 16;
inline constexpr int kStepChunks = 4;

// Weights that tensor cores take as they are stored.
template <Type kType>
struct Stored {
  using Sum = std::conditional_t<kType == Type::int8, int, float>;
  static constexpr int kChunkInputs = kType == Type::int8 ? 16 : 8;

  __device__ static const std::byte* address(const MatrixView& matrix, int output, int chunk) {
    return matrix.values + output * matrix.row_bytes + chunk * kChunkBytes;
  }
  __device__ static uint4 load(const MatrixView& matrix, int output, int chunk) {
    return load_streaming(address(matrix, output, chunk));
  }
  __device__ static void stage(uint4* shared, const MatrixView& matrix, int output, int chunk) {
    copy_async(shared, address(matrix, output, chunk));
  }
  __device__ static void mma(Sum (&sums)[4], uint4 weights, uint32_t first, uint32_t second) {
    if constexpr (kType == Type::int8) {
      mma_int8(sums, weights, first, second);
    } else if constexpr (kType == Type::f16) {
      mma_f16(sums, weights, first, second);
    } else {
      mma_bf16(sums, weights, first, second);
    }
  }
};

// Weights of 8 or 4 bits that become bf16 in registers. No chunk straddles two groups.
struct Dequantized : Stored<Type::bf16> {
  __device__ static uint4 load(const MatrixView& matrix, int output, int chunk) {
    const std::byte* row = matrix.values + output * matrix.row_bytes;
    const int64_t group = group_of(matrix, output, chunk * kChunkInputs);
    const float scale = matrix.scales[group];
    const float offset = matrix.offsets != nullptr ? matrix.offsets[group] : 0;
    const auto widen = [=](auto value) {
      return narrowed_eight([=](int i) { return (value(i) - offset) * scale; }, Type::bf16);
    };
    if (matrix.type == Type::int4 || matrix.type == Type::fp4) {
      const uint32_t bits = reinterpret_cast<const uint32_t*>(row)[chunk];
      if (matrix.type == Type::fp4) return widen([=](int i) { return fp4_to_float(bits >> (4 * i)); });
      return widen([=](int i) { return int4_to_float(bits >> (4 * i)); });
    }
    const uint64_t bits = reinterpret_cast<const uint64_t*>(row)[chunk];
    if (matrix.type == Type::fp8) {
      return widen([=](int i) { return fp8_to_float(static_cast<uint8_t>(bits >> (8 * i))); });
    }
    return widen([=](int i) { return static_cast<float>(static_cast<int8_t>(bits >> (8 * i))); });
  }
  __device__ static void stage(uint4* shared, const MatrixView& matrix, int output, int chunk) {
    *shared = load(matrix, output, chunk);
  }
};

// Weights that become bf16 a run at a time, which is as long as a step.
struct Coded : Stored<Type::bf16> {};

// `upper` and `lower` are this lane's chunks of outputs g and g + 8, and `x` is that of token g.
template <typename Weights>
__device__ void multiply_step(typename Weights::Sum (&sums)[4], uint4 upper, uint4 lower, uint4 x) {
  Weights::mma(sums, {upper.x, lower.x, upper.y, lower.y}, x.x, x.y);
  Weights::mma(sums, {upper.z, lower.z, upper.w, lower.w}, x.z, x.w);
}

inline constexpr int kStreamSteps = 4;  // that a warp has under way, a turn: 4 KiB of 16-bit weights

// What a lane of the streaming kernel takes of the steps from `first` on.
template <typename Weights>
struct Turn {
  int first;
  int num_steps;

  __device__ bool has(int j) const { return first + j < num_steps; }
  __device__ int chunk(int j) const { return min(first + j, num_steps - 1) * kStepChunks + lane_index() % 4; }

  __device__ void load(uint4 (&weights)[2][kStreamSteps], const MatrixView& matrix, int upper,
                       int lower) const {
#pragma unroll
    for (int j = 0; j < kStreamSteps; ++j) {
      weights[0][j] = Weights::load(matrix, upper, chunk(j));
      weights[1][j] = Weights::load(matrix, lower, chunk(j));
    }
  }
};

// A whole run, in place of a chunk of each: one load, and one set of scales.
template <>
struct Turn<Coded> {
  int first;
  int num_steps;

  __device__ int run() const { return first + lane_index() % 4; }
  __device__ bool has(int /*j*/) const { return true; }
  __device__ int chunk(int j) const { return min(run(), num_steps - 1) * kStepChunks + j; }

  __device__ void load(uint4 (&weights)[2][kStreamSteps], const MatrixView& matrix, int upper,
                       int lower) const {
    const coded::Run runs[2] = {coded::load_run(matrix, upper, run()), coded::load_run(matrix, lower, run())};
    coded::widen(weights[0], matrix.coding, runs[0]);
    coded::widen(weights[1], matrix.coding, runs[1]);
  }
};

inline constexpr int kTileThreads = 128;
inline constexpr int kTileOutputs = 128;  // 32 for each warp
inline constexpr int kRowsPerCopy = kTileThreads / kStepChunks;

// Puts the steps of a tile's weights into shared memory, one after another, as [output][chunk].
template <typename Weights>
class Stager {
 public:
  __device__ Stager(const MatrixView& /*matrix*/, int first_output) : first_output_(first_output) {}

  // Of this lane's chunk, among those of eight outputs.
  __device__ static int own_place() { return lane_index(); }

  __device__ void stage(uint4* to, const MatrixView& matrix, int step) const {
    const int chunk = step * kStepChunks + thread_index() % kStepChunks;
#pragma unroll
    for (int i = 0; i < kTileOutputs / kRowsPerCopy; ++i) {
      const int output = first_output_ + i * kRowsPerCopy + thread_index() / kStepChunks;
      Weights::stage(to + i * kTileThreads + thread_index(), matrix, min(output, matrix.outputs - 1), chunk);
    }
  }

 private:
  int first_output_;
};

// A thread has an output, whose next run is on its way while the block multiplies. Neighbours order their
// chunks differently, so that their stores meet no bank twice.
template <>
class Stager<Coded> {
 public:
  __device__ Stager(const MatrixView& matrix, int first_output)
      : output_(min(first_output + thread_index(), matrix.outputs - 1)),
        next_(coded::load_run(matrix, output_, 0)) {}

  __device__ static int own_place() { return swizzled(lane_index()); }

  __device__ void stage(uint4* to, const MatrixView& matrix, int step) {
    uint4 chunks[kStepChunks];
    coded::widen(chunks, matrix.coding, next_);
    next_ = coded::load_run(matrix, output_, step + 1);
#pragma unroll
    for (int j = 0; j < kStepChunks; ++j) to[swizzled(thread_index() * kStepChunks + j)] = chunks[j];
  }

 private:
  __device__ static int swizzled(int place) { return place ^ (place >> 3 & 3); }

  int output_;
  coded::Run next_;
};

}  // namespace moraine::cuda::products
