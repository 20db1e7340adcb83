#pragma once

#include "device/cuda/kernels/numbers.cuh"

// A block takes one head of one sequence through its tokens, with the state in shared memory.
namespace moraine::cuda {
namespace delta_rule {

__host__ __device__ inline int num_channels(const DeltaRule& op) { return 2 * op.key_dim + op.value_dim; }
__host__ __device__ inline int state_floats(const DeltaRule& op) {
  return op.key_dim * op.value_dim + (op.num_taps - 1) * num_channels(op);
}

__device__ inline int64_t state_offset(const DeltaRule& op, int slot) {
  return (int64_t{slot} * op.num_heads + blockIdx.y) * state_floats(op);
}

// The block that this sequence starts from, or -1 for zeros.
__device__ inline int start_of(const DeltaRule& op) {
  const TablesView& tables = op.step->caches[op.cache_group];
  return tables.blocks[tables.starts[blockIdx.x]];
}

__device__ inline void copy_state(const DeltaRule& op, const float* from, float* to) {
  for_columns(
      state_floats(op), [=](int i) { return from != nullptr ? from[i] : 0.0F; },
      [=](int i, float value) { to[i] = value; });
}

// Blocks run in any order, so a state that another sequence will overwrite is set aside first.
__global__ void spare_kernel(const DeltaRule op) {
  if (static_cast<int>(blockIdx.x) >= op.step->num_sequences) return;
  const StepSequence sequence = op.step->sequences[blockIdx.x];
  if (sequence.state_is_overwritten == 0) return;
  copy_state(op, op.states + state_offset(op, start_of(op)), op.spares + state_offset(op, start_of(op)));
}

// Leaves this head's [q, k, v] in `mixed`, and moves the history on.
__device__ inline void convolve(const DeltaRule& op, const float* projected, float* history, float* mixed) {
  const int head = static_cast<int>(blockIdx.y);
  const int key_width = op.num_key_heads * op.key_dim;
  const int width = 2 * key_width + op.num_heads * op.value_dim;
  const int first_key = head / (op.num_heads / op.num_key_heads) * op.key_dim;
  const int channels = num_channels(op);
  for (int i = thread_index(); i < channels; i += num_threads()) {
    const int column = i < 2 * op.key_dim ? i / op.key_dim * key_width + first_key + i % op.key_dim
                                          : 2 * key_width + head * op.value_dim + i - 2 * op.key_dim;
    float newer = projected[column];
    float sum = newer * op.taps[(op.num_taps - 1) * width + column];
    for (int tap = op.num_taps - 2; tap >= 0; --tap) {
      const float older = history[tap * channels + i];
      history[tap * channels + i] = newer;
      sum += older * op.taps[tap * width + column];
      newer = older;
    }
    mixed[i] = silu(sum);
  }
}

// One for each row of this head's matrix.
__device__ inline void find_decays(const DeltaRule& op, const float* gates, float* decays) {
  const int head = static_cast<int>(blockIdx.y);
  const float rate = expf(op.log_rates[head]);
  for (int k = thread_index(); k < op.key_dim; k += num_threads()) {
    const int index = head * op.decays_per_head + k % op.decays_per_head;
    const float a = gates[op.num_heads + index] + op.step_biases[index];
    decays[k] = expf(op.has_least_log_decay ? op.least_log_decay * sigmoid(rate * a) : -rate * softplus(a));
  }
}

// Every warp works it out for itself, which takes no barrier.
__device__ inline float inverse_length(const DeltaRule& op, const float* x) {
  float squares = 0;
  for (int i = lane_index(); i < op.key_dim; i += kWarpSize) squares += x[i] * x[i];
  return 1 / sqrtf(warp_reduce(squares, Plus()) + op.length_epsilon);
}

// A thread has the columns of the matrix that are its columns of y.
__device__ inline void update(const DeltaRule& op, const float* gates, const float* mixed,
                              const float* decays, float* matrix, float* y) {
  const int head = static_cast<int>(blockIdx.y);
  const float* query = mixed;
  const float* key = mixed + op.key_dim;
  const float query_factor = inverse_length(op, query) / sqrtf(static_cast<float>(op.key_dim));
  const float key_factor = inverse_length(op, key);
  const float rate = sigmoid(gates[head]);
  for (int v = thread_index(); v < op.value_dim; v += num_threads()) {
    float* const column = matrix + v;
    float recalled = 0;
#pragma unroll 8
    for (int k = 0; k < op.key_dim; ++k) recalled += column[k * op.value_dim] * decays[k] * key[k];
    const float change = (mixed[2 * op.key_dim + v] - recalled * key_factor) * rate * key_factor;
    float sum = 0;
#pragma unroll 8
    for (int k = 0; k < op.key_dim; ++k) {
      const float entry = column[k * op.value_dim] * decays[k] + key[k] * change;
      column[k * op.value_dim] = entry;
      sum += entry * query[k];
    }
    y[v] = sum * query_factor;
  }
}

__global__ void delta_kernel(const DeltaRule op) {
  if (static_cast<int>(blockIdx.x) >= op.step->num_sequences) return;
  const StepSequence sequence = op.step->sequences[blockIdx.x];
  float* const state = shared_at<float>(kReductionBytes);
  float* const mixed = state + state_floats(op);
  float* const raw = mixed + num_channels(op);
  float* const decays = raw + op.value_dim;
  const float* saved = sequence.state_is_overwritten != 0 ? op.spares : op.states;
  copy_state(op, start_of(op) >= 0 ? saved + state_offset(op, start_of(op)) : nullptr, state);

  const int value_width = op.num_heads * op.value_dim;
  const int width = 2 * op.num_key_heads * op.key_dim + 2 * value_width;
  const int first_column = static_cast<int>(blockIdx.y) * op.value_dim;
  for (int64_t row = sequence.first_row; row < sequence.first_row + sequence.num_rows; ++row) {
    const float* projected = op.projected + row * width;
    const float* head_gates = op.head_gates + row * (1 + op.decays_per_head) * op.num_heads;
    __syncthreads();
    convolve(op, projected, state + op.key_dim * op.value_dim, mixed);
    find_decays(op, head_gates, decays);
    __syncthreads();
    update(op, head_gates, mixed, decays, state, raw);
    const Normalizer normed = block_normalizer(op.norm, raw, op.value_dim);
    const float* gates = projected + width - value_width + first_column;
    for (int v = thread_index(); v < op.value_dim; v += num_threads()) {
      op.y[row * value_width + first_column + v] =
          normed(v, raw[v]) * (op.has_sigmoid_gates ? sigmoid(gates[v]) : silu(gates[v]));
    }
    if (const int slot = op.step->caches[op.cache_group].slots[row]; slot >= 0) {
      __syncthreads();
      copy_state(op, state, op.states + state_offset(op, slot));
    }
  }
}

}  // namespace delta_rule

int64_t shared_bytes_of(const DeltaRule& rule) {
  using namespace delta_rule;
  return kReductionBytes +
         (int64_t{state_floats(rule)} + num_channels(rule) + rule.value_dim + rule.key_dim) * 4;
}

void launch(const Queue& queue, const DeltaRule& rule, int num_sequences) {
  using namespace delta_rule;
  const dim3 grid(num_sequences, rule.num_heads);
  const int threads = threads_for(num_channels(rule), 512);
  start_kernel(queue, spare_kernel, grid, threads, 0, rule);
  start_kernel(queue, delta_kernel, grid, threads, shared_bytes_of(rule), rule);
}

}  // namespace moraine::cuda
