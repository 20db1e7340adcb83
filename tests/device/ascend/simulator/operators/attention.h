#pragma once

#include <limits>

#include "device/ascend/simulator/operators/call.h"

// What the three attention operators share: the arithmetic, and the rules for masks and paged caches.
namespace moraine::simulator {

struct Sequence {
  static constexpr int64_t kAll = std::numeric_limits<int32_t>::max();

  Tensor query, query_rope, out;  // [tokens, heads, width]
  int64_t page = 0;               // where its keys start, unless there is a block table
  int64_t first_key = 0;
  int64_t keys = 0;
  int64_t ahead = kAll;  // query i sees the keys up to i + ahead
  Tensor mask;           // [tokens, keys] or larger; what is not 0 is hidden
};

struct Attention {
  Tensor key, key_rope, value;  // [pages, positions, heads, width]
  Tensor block_table;
  Tensor triangle;  // the compressed causal mask
  float scale = 1;
  std::vector<Sequence> sequences;

  // Takes the table, once the keys and the sequences are in place.
  void set_block_table(const Tensor& table);
  void set_triangle(const Tensor& mask);

  void operator()() const;
};

inline constexpr Types kMasks = {ACL_BOOL, ACL_INT8, ACL_UINT8};

// Returns the number of heads of keys, for which 0 stands for `heads`.
int64_t check_heads(int64_t heads, int64_t kv_heads);

// A tensor of the layout BSH, BSND or BNSD as [B, S, N, D].
Tensor as_bsnd(const Tensor& tensor, const std::string& layout, int64_t heads);

// A cache, [blocks, block, H] or [blocks, N, block, D], as [blocks, block, N, D].
Tensor as_pages(const Tensor& cache, int64_t block_size, int64_t heads);

// One length for each of `batch` sequences, from an array with one for all or at least one each.
Ints batch_lengths(const Ints& lengths, int64_t batch, int64_t limit, const char* name);

}  // namespace moraine::simulator
