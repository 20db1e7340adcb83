#include <algorithm>

#include "device/ascend/simulator/operators/mc2.h"

namespace moraine::simulator {
namespace {

// Each rank posts all its tokens, and picks from everyone's those of its own experts. Rows after the last
// that arrives are left as they are.
struct Dispatch {
  Mc2 mc2;
  Tensor x, weights;
  Tensor rows, row_scales, row_weights, origins, expert_counts, counts;
  bool gives_sums = false;

  struct Posted {
    std::span<const int64_t> experts;
    std::span<const float> rows, scales, weights;
  };

  void write(Message& message) const {
    Floats values = x.floats();
    Floats scales;
    for (size_t start = 0; row_scales && start < values.size(); start += mc2.width) {
      scales.push_back(quantize_row(std::span(values).subspan(start, mc2.width)));
    }
    message.put(mc2.active_experts());
    message.put(values);
    message.put(scales);
    message.put(weights.floats());
  }

  std::vector<Posted> unpack(std::vector<Message>& messages) const {
    std::vector<Posted> posted;
    bool is_ragged = false;
    bool is_masked = false;
    for (Message& message : messages) {
      const Posted& one = posted.emplace_back(Posted{message.take<int64_t>(), message.take<float>(),
                                                     message.take<float>(), message.take<float>()});
      is_ragged |= std::ssize(one.experts) != mc2.ids.count();
      is_masked |= std::ranges::count(one.experts, -1) > 0;
    }
    REQUIRE(!is_ragged || !is_masked, "where ranks differ in BS, all tokens must be active");
    return posted;
  }

  void read(std::vector<Message>& messages) const {
    const std::vector<Posted> posted = unpack(messages);
    Floats values;
    Floats scales;
    Floats pair_weights;
    Ints sources;
    Ints ends;  // after each rank's rows for each expert
    Ints totals;
    int64_t received = 0;
    const auto take = [&](const Posted& from, int64_t rank, int64_t pair) {
      const auto row = from.rows.subspan(pair / mc2.k * mc2.width, mc2.width);
      values.insert(values.end(), row.begin(), row.end());
      if (row_scales) scales.push_back(from.scales[pair / mc2.k]);
      if (row_weights) pair_weights.push_back(from.weights[pair]);
      sources.insert(sources.end(), {rank, pair});
      ++received;
    };
    for (int64_t local = 0; local < mc2.local_experts; ++local) {
      const int64_t expert = mc2.group->rank() * mc2.local_experts + local;
      const int64_t before = received;
      for (int64_t rank = 0; rank < std::ssize(posted); ++rank) {
        for (int64_t pair = 0; pair < std::ssize(posted[rank].experts); ++pair) {
          if (posted[rank].experts[pair] == expert) take(posted[rank], rank, pair);
        }
        ends.push_back(received);
      }
      totals.push_back(gives_sums ? received : received - before);
    }
    rows.rows(0, received).store(values);
    row_scales.rows(0, received).store(scales);
    row_weights.rows(0, received).store(pair_weights);
    origins.rows(0, received * Mc2::kOriginFields).store(sources);
    counts.rows(0, mc2.experts).store(ends);
    expert_counts.store(totals);
    mc2.group->last_dispatch = mc2.settings;
  }

  bool operator()() const {
    return mc2.group->exchange(
        join({"a dispatch as ", rows.type, " by ", mc2.settings}), [&](Message& message) { write(message); },
        [&](std::vector<Message>& messages) { read(messages); });
  }
};

}  // namespace

OPERATOR(MoeDistributeDispatchV2, TensorArg x_arg, TensorArg expert_ids, TensorArg smooth, TensorArg mask,
         TensorArg weights_arg, const char* group_ep, int64_t ep, int64_t rank, int64_t experts,
         const char* group_tp, int64_t tp, int64_t tp_rank, int64_t shard_type, int64_t shared_experts,
         int64_t shared_expert_ranks, int64_t quant_mode, int64_t global_batch, int64_t counts_type,
         const char* algorithm, TensorArg rows, TensorArg row_scales, TensorArg origins,
         TensorArg expert_counts, TensorArg counts, TensorArg tp_counts, TensorArg row_weights) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    const Tensor x = call.input("x", x_arg);
    const Mc2 mc2(call,
                  {group_ep, ep, rank, experts, group_tp, tp, tp_rank, shard_type, shared_experts,
                   shared_expert_ranks, global_batch, algorithm},
                  x, expert_ids, mask);
    lacks_any({{"scales", smooth}});
    REQUIRE(among(quant_mode, {0, 2}), "quantMode must be 0 or 2");
    REQUIRE(among(counts_type, {0, 1}), "expertTokenNumsType must be 0 or 1");
    REQUIRE_OR(kNullParameter, row_scales && tp_counts && (row_weights || soc() == Soc::a3),
               "dynamicScalesOut, tpRecvCountsOut and, on A2, expandScalesOut must not be null, used or not");
    // The tiling demands this, though the document does not.
    if (soc() == Soc::a3) call.output("tpRecvCountsOut", tp_counts).of({ACL_INT32}).shaped({tp});
    if (soc() == Soc::a3 && !mc2.is_hierarchical) must_be_null({{"expertScales", weights_arg}});

    Dispatch dispatch{.mc2 = mc2, .x = x, .gives_sums = counts_type == 0};
    dispatch.weights = call.optional_input("expertScales", weights_arg).of({ACL_FLOAT}).shaped(mc2.ids.shape);
    REQUIRE_OR(kNullParameter, dispatch.weights || !mc2.is_hierarchical, "hierarchy needs expertScales");
    dispatch.rows = call.output("expandXOut", rows).of({quant_mode == 2 ? ACL_INT8 : x.type}).ranked(2);
    dispatch.rows.shaped({std::max(dispatch.rows[0], mc2.most_rows), mc2.width});
    if (quant_mode == 2) dispatch.row_scales = mc2.per_row(call.output("dynamicScalesOut", row_scales));
    if (mc2.is_hierarchical) dispatch.row_weights = mc2.per_row(call.output("expandScalesOut", row_weights));
    dispatch.origins = call.output("assistInfoForCombineOut", origins);
    dispatch.counts = call.output("epRecvCountsOut", counts);
    mc2.check_bookkeeping(dispatch.origins, dispatch.counts);
    dispatch.expert_counts =
        call.output("expertTokenNumsOut", expert_counts).of({ACL_INT64}).shaped({mc2.local_experts});
    call.runs_with(mc2.group->cards(), dispatch);
  });
}

}  // namespace moraine::simulator
