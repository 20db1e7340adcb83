#include <algorithm>

#include "device/ascend/simulator/operators/mc2.h"

namespace moraine::simulator {
namespace {

// Each rank posts its experts' rows with their origins, and sums those that came from it. Tokens that the
// mask hides are left as they are.
struct Combine {
  Mc2 mc2;
  Tensor rows, origins, counts, weights, row_weights, out;

  struct Returned {
    const float* row = nullptr;
    int64_t rank = -1;
    float weight = 0;
  };

  void write(Message& message) const {
    REQUIRE(mc2.group->last_dispatch == mc2.settings, "it has ", mc2.settings, ", but the last dispatch had ",
            mc2.group->last_dispatch.empty() ? "not been made" : mc2.group->last_dispatch);
    const int64_t count = counts.rows(0, mc2.experts).indices(mc2.most_rows + 1).back();
    message.put(origins.rows(0, count * Mc2::kOriginFields).ints());
    message.put(rows.rows(0, count).floats());
    message.put(row_weights.rows(0, count).floats());
  }

  // By pair. With hierarchy, the weights are those that travelled with the rows.
  std::vector<Returned> collect(std::vector<Message>& messages) const {
    std::vector<Returned> returned(mc2.ids.count());
    const Floats own_weights = weights.floats();
    for (int64_t rank = 0; rank < std::ssize(messages); ++rank) {
      const auto sources = messages[rank].take<int64_t>();
      const auto values = messages[rank].take<float>();
      const auto sent_weights = messages[rank].take<float>();
      for (size_t row = 0; row < sources.size() / Mc2::kOriginFields; ++row) {
        if (sources[row * Mc2::kOriginFields] != mc2.group->rank()) continue;
        const int64_t pair = sources[row * Mc2::kOriginFields + 1];
        REQUIRE(pair >= 0 && pair < std::ssize(returned), "assistInfoForCombine is not what dispatch gave");
        returned[pair] = {&values[row * mc2.width], rank,
                          mc2.is_hierarchical ? sent_weights[row] : own_weights[pair]};
      }
    }
    const Ints experts = mc2.active_experts();
    for (size_t pair = 0; pair < experts.size(); ++pair) {
      REQUIRE(returned[pair].rank == (experts[pair] < 0 ? -1 : experts[pair] / mc2.local_experts),
              "expertIds, xActiveMask or the bookkeeping is not that of the dispatch");
    }
    return returned;
  }

  // With hierarchy, each node sums its own rows, and 16 bits of that cross the network.
  void read(std::vector<Message>& messages) const {
    const std::vector<Returned> returned = collect(messages);
    const int64_t ranks = mc2.group->size();
    const int64_t node_size = !mc2.is_hierarchical ? ranks : soc() == Soc::a2 ? 8 : 16;
    for (int64_t token = 0; token < mc2.tokens; ++token) {
      const std::span pairs(&returned[token * mc2.k], mc2.k);
      if (std::ranges::none_of(pairs, &Returned::row)) continue;
      Floats sum(mc2.width);
      for (int64_t node = 0; node < ranks / node_size; ++node) {
        Floats partial(mc2.width);
        for (const Returned& pair : pairs) {
          if (pair.row && pair.rank / node_size == node) add_weighted({&pair.weight, 1}, pair.row, partial);
        }
        round_to(out.type, partial);
        add_weighted(Floats{1}, partial.data(), sum);
      }
      out.at(token).store(sum);
    }
  }

  bool operator()() const {
    return mc2.group->exchange(
        "a combine by " + mc2.settings, [&](Message& message) { write(message); },
        [&](std::vector<Message>& messages) { read(messages); });
  }
};

}  // namespace

// vllm-ascend passes tpSendCounts and expandScales where they are not used, so those are not refused.
OPERATOR(MoeDistributeCombineV2, TensorArg rows, TensorArg expert_ids, TensorArg origins, TensorArg counts,
         TensorArg weights, TensorArg /*tp_counts*/, TensorArg mask, TensorArg activation_scale,
         TensorArg weight_scale, TensorArg group_list, TensorArg row_weights, TensorArg shared_rows,
         const char* group_ep, int64_t ep, int64_t rank, int64_t experts, const char* group_tp, int64_t tp,
         int64_t tp_rank, int64_t shard_type, int64_t shared_experts, int64_t shared_expert_ranks,
         int64_t global_batch, int64_t out_type, int64_t quant_mode, int64_t group_list_type,
         const char* algorithm, TensorArg out_arg) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    const Tensor out = call.output("xOut", out_arg).contiguous();
    const Mc2 mc2(call,
                  {group_ep, ep, rank, experts, group_tp, tp, tp_rank, shard_type, shared_experts,
                   shared_expert_ranks, global_batch, algorithm},
                  out, expert_ids, mask);
    must_be_null(
        {{"activationScale", activation_scale}, {"weightScale", weight_scale}, {"groupList", group_list}});
    lacks_any({{"sharedExpertX", shared_rows}});
    if (quant_mode != 0) lacks("a commQuantMode other than 0");
    REQUIRE(out_type == 0 && group_list_type == 0, "outDtype and groupListType must be 0");

    Combine combine{.mc2 = mc2, .out = out};
    combine.rows = call.input("expandX", rows).of({out.type}).ranked(2);
    combine.rows.shaped({std::max(combine.rows[0], mc2.most_rows), mc2.width});
    combine.origins = call.input("assistInfoForCombine", origins);
    combine.counts = call.input("epSendCounts", counts);
    mc2.check_bookkeeping(combine.origins, combine.counts);
    combine.weights = call.input("expertScales", weights).of({ACL_FLOAT}).shaped(mc2.ids.shape);
    if (mc2.is_hierarchical) combine.row_weights = mc2.per_row(call.input("expandScales", row_weights));
    call.runs_with(mc2.group->cards(), combine);
  });
}

}  // namespace moraine::simulator
