#include "device/ascend/stages/dispatchers.h"

#include <algorithm>
#include <utility>

#include "moe/dispatcher.h"
#include "platform/dispatch_rule.h"

namespace moraine::ascend {
namespace {

struct Sorted {
  View copies;
  View places;  // of each token's copies among those
  View ends;    // of each expert's, as int32
};

Sorted sort_by_expert(Queue& queue, const View& x, const View& experts, int num_experts) {
  constexpr int kRunningTotals = 1;
  Sorted sorted{queue.temporary(x.type, {experts.count(), x.width()}),
                queue.temporary(ACL_INT32, {experts.count()}), queue.temporary(ACL_INT32, {num_experts})};
  if (x.rows() == 0) {
    queue.zero(sorted.ends);
    return sorted;
  }
  queue.launch(MORAINE_ACLNN(MoeInitRoutingV2), x, experts, /*active_num=*/0, /*expert_capacity=*/0,
               num_experts,
               /*drop_pad_mode=*/0, kRunningTotals, false, sorted.copies, sorted.places, sorted.ends,
               queue.temporary_like(sorted.ends));
  return sorted;
}

// Only bf16 goes with weights in fp32.
void sum_copies(Queue& queue, const View& copies, const Sorted& sorted, const View& weights, const View& y) {
  constexpr int kPlacesByToken = 2;
  queue.launch(MORAINE_ACLNN(MoeFinalizeRoutingV2), copies, sorted.places, nullptr, nullptr, nullptr,
               y.type == ACL_BF16 ? weights : cast(queue, weights, y.type), nullptr, kPlacesByToken, y);
}

// Every rank sees every token, and sums what its own experts make of it. The tokens of many replicas go a
// step's worth at a time, so that their copies take no more memory than one replica's.
void by_all_gather(Workbench& at, const LocalExperts& experts, const View& x, const Routes& routes,
                   const View& y) {
  Queue& queue = at.queue;
  const Group& replicas = at.links.replicas;
  const auto gathered = [&](const View& own) {
    return replicas.size() > 1 ? replicas.all_gather(queue, own) : own;
  };
  const View all = gathered(x);
  const Routes all_routes{gathered(routes.experts), gathered(routes.weights)};
  const bool has_tensor_ranks = at.links.tensor_ranks.size() > 1;
  const View own_sums = has_tensor_ranks ? queue.temporary_like(y) : y;
  const View sums = replicas.size() > 1 ? queue.temporary_like(all) : own_sums;
  const int num_parts = std::min(ceil_div(all.rows(), at.capacity.num_tokens), replicas.size());
  for (int part = 0; part < num_parts; ++part) {
    const Stack::Mark before = queue.mark();
    const Range rows = share({0, all.rows()}, part, num_parts);
    run_in_place(at, experts, all[rows], all_routes[rows], sums[rows]);
    queue.release_temporaries(before);
  }
  if (replicas.size() > 1) replicas.reduce_scatter(queue, sums, own_sums);
  if (has_tensor_ranks) at.links.tensor_ranks.all_reduce(queue, own_sums, y);
}

// What the ranks' counts mean for one of them.
struct Crossing {
  std::vector<int> sent;  // by rank
  std::vector<int> received;
  std::vector<int> by_expert;  // the arrivals, which come by rank, in that order
  std::vector<int> by_rank;    // and the way back
  std::vector<int> ends;
};

// `all_ends` is [ranks, experts].
Crossing plan_crossing(const int* all_ends, int num_ranks, int rank, const LocalExperts& experts) {
  const auto rows_for = [&](int source, Range numbers) {
    const int* ends = all_ends + source * experts.num_experts;
    return Range{numbers.begin == 0 ? 0 : ends[numbers.begin - 1], ends[numbers.end - 1]};
  };
  Crossing crossing;
  std::vector<int> shifts;  // from a source's rows to the arrivals
  for (int peer = 0, first = 0; peer < num_ranks; first += crossing.received[peer++]) {
    crossing.sent.push_back(rows_for(rank, experts_of(peer, num_ranks, experts.num_experts)).size());
    crossing.received.push_back(rows_for(peer, experts.own).size());
    shifts.push_back(first - rows_for(peer, experts.own).begin);
  }
  for (int expert = experts.own.begin; expert < experts.own.end; ++expert) {
    for (int source = 0; source < num_ranks; ++source) {
      const Range arrivals = rows_for(source, {expert, expert + 1}) + shifts[source];
      for (int row = arrivals.begin; row < arrivals.end; ++row) crossing.by_expert.push_back(row);
    }
    crossing.ends.push_back(static_cast<int>(crossing.by_expert.size()));
  }
  crossing.by_rank.resize(crossing.by_expert.size());
  for (int place = 0; const int row : crossing.by_expert) crossing.by_rank[row] = place++;
  return crossing;
}

// The host must learn the counts, so no graph can hold this.
void by_all_to_all(Workbench& at, const LocalExperts& experts, const View& x, const Routes& routes,
                   const View& y) {
  Queue& queue = at.queue;
  const Group& world = at.links.world;
  const Sorted sorted = sort_by_expert(queue, x, routes.experts, experts.num_experts);
  const View all_ends = world.all_gather(queue, sorted.ends);
  std::vector<int> ends_on_host(all_ends.count());
  queue.wait();
  download(all_ends.data, std::as_writable_bytes(std::span(ends_on_host)));
  const Crossing crossing = plan_crossing(ends_on_host.data(), world.size(), world.index(), experts);

  const View arrivals = queue.temporary(x.type, {std::ssize(crossing.by_expert), x.width()});
  world.all_to_all(queue, sorted.copies, crossing.sent, arrivals, crossing.received);
  if (arrivals.rows() > 0) {
    const auto send = [&](const std::vector<int>& values) {
      return at.feeds.send_now(values, {std::ssize(values)});
    };
    const View rows = take_rows(queue, arrivals, send(crossing.by_expert));
    experts.run(at, {rows, cast(queue, send(crossing.ends), ACL_INT64)}, rows);
    take_rows(queue, rows, send(crossing.by_rank), arrivals);
  }
  world.all_to_all(queue, arrivals, crossing.received, sorted.copies, crossing.sent);
  if (x.rows() > 0) sum_copies(queue, sorted.copies, sorted, routes.weights, y);
}

// The hierarchical form sums a token's copies on their node, so the weights travel with it, in fp32. A2 wants
// them in either form. Padding is sent too, as that form takes no mask.
void by_mc2(Workbench& at, const LocalExperts& experts, const View& x, const Routes& routes, const View& y) {
  constexpr int kRanksPerServer = 8;
  constexpr int kNotesPerRow = 128;
  constexpr int kRoundByToken = 2;
  Queue& queue = at.queue;
  const Group& group = at.links.mc2;
  const bool is_hierarchical = at.dispatch_method == DispatchMethod::mc2_hierarchical;
  const bool sends_weights = is_hierarchical || queue.is_a2();
  const bool sends_codes = takes_plain_codes(experts.gate_up);
  const char* full_mesh = queue.is_a2() ? "fullmesh" : nullptr;
  const char* algorithm = is_hierarchical ? "hierarchy" : full_mesh;

  const int num_tensor_ranks = queue.is_a2() ? 0 : 1;  // on A3, the length of their counts

  const int top_k = routes.experts.width();
  const int64_t all_tokens = int64_t{x.rows()} * group.size();
  const int64_t room = all_tokens * std::min(experts.own.size(), top_k);
  const int64_t num_server_counts =
      sends_weights ? 2 * all_tokens * top_k * ceil_div(group.size(), kRanksPerServer) : 0;
  const View arrivals = queue.temporary(sends_codes ? ACL_INT8 : x.type, {room, x.width()});
  const View scales = queue.temporary(ACL_FLOAT, {room});
  const View weights = queue.temporary(ACL_FLOAT, {room});
  const View notes = queue.temporary(ACL_INT32, {room * kNotesPerRow});
  const View ends = queue.temporary(ACL_INT64, {experts.own.size()});
  const View counts = queue.temporary(ACL_INT32, {experts.num_experts + num_server_counts});
  const auto if_sent = [&](const View& view) { return sends_weights ? std::optional(view) : std::nullopt; };
  queue.launch(MORAINE_ACLNN(MoeDistributeDispatchV2), x, routes.experts, nullptr, nullptr,
               if_sent(routes.weights), group.name().c_str(), group.size(), group.index(),
               experts.num_experts, /*no tensor group*/ "", num_tensor_ranks, 0,
               /*no shared experts*/ 0, 0, 0, sends_codes ? kRoundByToken : 0, /*global_bs=*/0,
               /*running totals*/ 0, algorithm, arrivals, scales, notes, ends, counts,
               queue.temporary(ACL_INT32, {1}), weights);

  const View results = queue.temporary(x.type, arrivals.shape);
  experts.run(at, {arrivals, ends, sends_codes ? std::optional(scales) : std::nullopt}, results);
  queue.launch(MORAINE_ACLNN(MoeDistributeCombineV2), results, routes.experts, notes, counts, routes.weights,
               nullptr, nullptr, nullptr, nullptr, nullptr, if_sent(weights), nullptr, group.name().c_str(),
               group.size(), group.index(), experts.num_experts, /*no tensor group*/ "", num_tensor_ranks, 0,
               /*no shared experts*/ 0, 0, 0,
               /*global_bs=*/0, 0, /*comm_quant_mode=*/0, 0, algorithm, y);
}

}  // namespace

void LocalExperts::run(Workbench& at, const ExpertRows& rows, const View& y) const {
  Queue& queue = at.queue;
  const auto with_width = [&](int64_t width) { return queue.temporary(at.type, {y.rows(), width}); };
  const View both = with_width(gate_up.values.shape[1]);
  View activations = with_width(both.width() / 2);
  linear_by_expert(queue, rows, gate_up, both);
  queue.launch(MORAINE_ACLNN(SwiGlu), both, -1, activations);
  if (activations.width() < down.values.width()) {
    const View own_channels = std::exchange(activations, with_width(down.values.width()));
    gather_columns(at, own_channels, widths_of(split.inputs), activations);
  }
  linear_by_expert(queue, {activations, rows.ends}, down, y);
}

// The copies for other ranks' experts come last, and their results stay zeros.
void run_in_place(Workbench& at, const LocalExperts& experts, const View& x, const Routes& routes,
                  const View& y) {
  Queue& queue = at.queue;
  const int num_own = experts.own.size();
  const bool has_all = num_own == experts.num_experts;
  const View numbers =
      has_all ? routes.experts
              : take_rows(queue, experts.local_numbers, routes.experts).reshape(routes.experts.shape);
  const Sorted sorted = sort_by_expert(queue, x, numbers, has_all ? num_own : num_own + 1);
  const View results = queue.temporary(x.type, {sorted.copies.rows(), y.width()});
  if (!has_all) queue.zero(results);
  experts.run(at, {sorted.copies, cast(queue, sorted.ends[{0, num_own}], ACL_INT64)}, results);
  sum_copies(queue, results, sorted, routes.weights, y);
}

void dispatch(Workbench& at, const LocalExperts& experts, const View& x, const Routes& routes,
              const View& y) {
  if (at.dispatch_method == DispatchMethod::allgather) return by_all_gather(at, experts, x, routes, y);
  const Group& tensor_ranks = at.links.tensor_ranks;
  const Range own = share({0, x.rows()}, tensor_ranks.index(), tensor_ranks.size());
  const bool is_shared_out = own.size() < x.rows();
  const View sums = is_shared_out ? at.queue.temporary_like(y[own]) : y;
  (is_mc2(at.dispatch_method) ? by_mc2 : by_all_to_all)(at, experts, x[own], routes[own], sums);
  if (is_shared_out) tensor_ranks.all_gather(at.queue, sums, y);
}

}  // namespace moraine::ascend
