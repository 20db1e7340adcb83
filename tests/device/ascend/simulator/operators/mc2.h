#pragma once

#include "device/ascend/simulator/hccl/communicator.h"
#include "device/ascend/simulator/operators/call.h"

namespace moraine::simulator {

// The attributes that MoeDistributeDispatchV2 and CombineV2 share.
struct Mc2Attributes {
  const char* group_ep;
  int64_t ep, rank, experts;
  const char* group_tp;
  int64_t tp, tp_rank, shard_type, shared_experts, shared_expert_ranks, global_batch;
  const char* algorithm;
};

// One side's call, checked against the limits of the SoC and the algorithm.
struct Mc2 {
  // `rows` is [BS, H]: what is dispatched, or what is combined.
  Mc2(Call& call, const Mc2Attributes& attributes, const Tensor& rows, TensorArg expert_ids, TensorArg mask);

  // The bookkeeping that dispatch hands to combine: for each received row, its rank, and its place in
  // expertIds.
  static constexpr int64_t kOriginFields = 2;
  void check_bookkeeping(const Tensor& origins, const Tensor& counts) const;
  // Checks a vector with an fp32 for each received row.
  Tensor per_row(const Tensor& tensor) const;

  // The expert of each pair, or -1 where the mask hides it.
  Ints active_experts() const;

  std::shared_ptr<Communicator> group;
  Tensor ids, mask;
  int64_t tokens, width, k, experts, local_experts;
  int64_t most_tokens;  // on any rank
  int64_t most_rows;    // that a rank can receive: the document's A
  bool is_hierarchical, is_uniform;
  std::string settings;  // what all ranks, and both operators, must agree on
};

}  // namespace moraine::simulator
