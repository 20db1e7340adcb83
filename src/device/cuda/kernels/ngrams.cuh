#pragma once

#include "device/cuda/kernels/matrices.cuh"

namespace moraine::cuda {
namespace ngrams {

// A block for each head of each token. The hash is that of op::NgramEmbed::row_of().
__global__ void lookup_kernel(const NgramLookup op) {
  const int64_t token = blockIdx.x;
  if (token >= op.step->num_tokens) return;
  const NgramLookup::Head head = op.heads[blockIdx.y];
  const int position = op.step->tokens[token].position;
  uint64_t hash = 0;
  bool is_cut_off = false;
  for (int lag = 0; lag < head.length; ++lag) {
    const auto id = static_cast<int>(op.ids[token * op.num_ids + lag]);
    is_cut_off |= lag > position || (lag > 0 && id == op.separator);
    hash ^=
        static_cast<uint64_t>(is_cut_off ? op.separator : id) * static_cast<uint64_t>(op.multipliers[lag]);
  }
  const auto remainder = static_cast<int>(static_cast<int64_t>(hash) % head.num_rows);
  look_up_row(op.table, head.first_row + remainder + (remainder < 0 ? head.num_rows : 0), op.width,
              op.y + (token * op.num_heads + blockIdx.y) * op.width);
}

}  // namespace ngrams

void launch(const Queue& queue, const NgramLookup& lookup, int num_tokens) {
  start_kernel(queue, ngrams::lookup_kernel, dim3(num_tokens, lookup.num_heads),
               threads_for(lookup.width, 256), 0, lookup);
}

}  // namespace moraine::cuda
