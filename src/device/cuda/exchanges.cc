#include "device/cuda/exchanges.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace moraine::cuda {
namespace {

using Sizes = std::array<int, 2>;

// Message i starts at place i * num_places and has counts[i] rows.
std::vector<Links::Message> messages_at(void* start, std::span<const int> peers, std::span<const int> counts,
                                        int num_places, int64_t row_bytes) {
  std::vector<Links::Message> messages(peers.size());
  for (int i = 0; i < std::ssize(peers); ++i) {
    messages[i] = {peers[i], static_cast<std::byte*>(start) + i * row_bytes * num_places,
                   counts[i] * row_bytes};
  }
  return messages;
}

Travellers in_messages(std::byte* start, const WireFormat& format) {
  return {start, format.token_bytes(), start + format.routes_bytes(), format.token_bytes()};
}

// AllGather's way back: its arrivals lie as if every rank had sent its slice, and none was left out.
Hop::Routing from_all_ranks(const Ranks& ranks) {
  std::vector<int> in_order(ranks.layout.num_ranks());
  std::iota(in_order.begin(), in_order.end(), 0);
  return {ranks.topology.ranks_by_node(), {}, in_order, 1};
}

// For slices of one token.
std::vector<Hop::Routing> hops_for(DispatchMethod method, const Ranks& ranks, int num_experts) {
  if (method == DispatchMethod::allgather) return {from_all_ranks(ranks)};
  if (method != DispatchMethod::mc2_hierarchical) return {hop_to_all(ranks, num_experts, 1)};
  return {hop_to_nodes(ranks, num_experts, 1), hop_within_node(ranks, num_experts, 1)};
}

}  // namespace

Exchanges::Exchanges(const Context& context, Links& links, WeightStore& weights, const Graph& graph,
                     int max_tokens)
    : context_(context),
      links_(links),
      ranks_(links.ranks()),
      extents_(ranks_, {"the size of a step", peers_in_other_replicas(ranks_),
                        peers_in_other_replicas(ranks_), sizeof(Sizes)}),
      counts_on_host_(Memory::pinned(int64_t{num_ranks()} * 2 * 4, "a dispatch")) {
  for (const Node& node : graph.nodes) {
    if (!holds_alternative<op::SendToExperts>(node.op)) continue;
    const int num_experts = graph.type(node.inputs[1]).width;
    if (itineraries_.contains(num_experts)) continue;
    for (size_t method = 0; method < kDispatchMethodNames.size(); ++method) {
      for (Hop::Routing& hop : hops_for(static_cast<DispatchMethod>(method), ranks_, num_experts)) {
        itineraries_[num_experts][method].push_back(
            make_leg(std::move(hop), ceil_div(max_tokens, ranks_.layout.tensor), weights));
      }
    }
  }
}

Exchanges::Leg Exchanges::make_leg(Hop::Routing routing, int max_slice, WeightStore& weights) const {
  std::vector<int> nodes = routing.targets;
  for (int& rank : nodes) rank = ranks_.topology.node_of(rank);
  Leg leg{.target_of_expert = weights.keep(routing.target_of_expert),
          .node_of_target = weights.keep(nodes),
          .num_rows = std::vector<int>(routing.targets.size() + routing.sources.size())};
  if (leg.target_of_expert != nullptr) {
    leg.places = Memory::on_gpu(std::ssize(nodes) * routing.max_tokens * max_slice * 4, "a dispatch");
    leg.counts = Memory::on_gpu(std::ssize(leg.num_rows) * 4, "a dispatch");
  }
  leg.routing = std::move(routing);
  return leg;
}

// Nodes of different sizes give the inner hop more places than there are ranks.
int Exchanges::most_received(const Ranks& ranks, int max_tokens) {
  const Hop::Routing inner = hop_within_node(ranks, ranks.layout.num_ranks(), 1);
  const int slices =
      std::max(ranks.layout.num_ranks(), static_cast<int>(inner.sources.size()) * inner.max_tokens);
  return slices * ceil_div(max_tokens, ranks.layout.tensor);
}

void Exchanges::agree_on(Extent& extent) {
  if (!has_experts()) return;
  const Sizes own = {extent.num_tokens, extent.num_outputs};
  const std::vector<Bytes> outgoing(ranks_.layout.data - 1, std::as_bytes(std::span(own)));
  for (const Bytes message : extents_.exchange(outgoing)) {
    Sizes theirs;
    std::memcpy(theirs.data(), message.data(), sizeof theirs);
    extent.num_tokens = std::max(extent.num_tokens, theirs[0]);
    extent.num_outputs = std::max(extent.num_outputs, theirs[1]);
  }
  extents_.release();
}

void Exchanges::transfer(std::span<const Links::Message> sends, std::span<const Links::Message> receipts,
                         Extent& extent) {
  links_.exchange(sends, receipts);
  for (const Links::Message& message : sends) ranks_.count_sent(message.peer, message.bytes, extent.traffic);
}

void Exchanges::exchange_counts(Leg& leg, Extent& extent) {
  const Hop::Routing& routing = leg.routing;
  const std::vector ones(num_ranks(), 1);
  int* const counts = leg.counts.data<int>();
  transfer(messages_at(counts, routing.targets, ones, 1, sizeof(int)),
           messages_at(counts + routing.targets.size(), routing.sources, ones, 1, sizeof(int)), extent);
  context_.copy(counts_on_host_.data(), counts, leg.counts.bytes(), cudaMemcpyDeviceToHost);
  links_.wait();
  std::copy_n(counts_on_host_.data<int>(), leg.num_rows.size(), leg.num_rows.begin());
}

void Exchanges::send_out(Leg& leg, Packing packing, const Cargo& cargo, Extent& extent) {
  const Hop::Routing& routing = leg.routing;
  const int64_t token_bytes = packing.to.rows_stride;
  const int num_places = routing.max_tokens * slice_;
  packing.num_tokens = num_places;
  packing.target_of_expert = leg.target_of_expert;
  packing.places = leg.places.data<int>();
  packing.counts = leg.counts.data<int>();
  launch(context_.queue(), packing, static_cast<int>(routing.targets.size()));

  extent.num_received = static_cast<int>(routing.sources.size()) * num_places;
  std::ranges::fill(leg.num_rows, num_places);
  if (extent.dispatch_method == DispatchMethod::all2allv) {
    exchange_counts(leg, extent);
    context_.fill(cargo.incoming, 0xff, extent.num_received * token_bytes);  // empties every place
  }
  const std::span counts(leg.num_rows);
  transfer(messages_at(cargo.outgoing, routing.targets, counts, num_places, token_bytes),
           messages_at(cargo.incoming, routing.sources, counts.last(routing.sources.size()), num_places,
                       token_bytes),
           extent);
}

// The replica's own tokens are packed straight into their place among the arrivals.
void Exchanges::send_to_all_replicas(Packing packing, const Cargo& cargo, Extent& extent) {
  const WireFormat format{cargo.top_k, cargo.row_bytes};
  packing.num_tokens = slice_ * ranks_.layout.tensor;
  const int64_t bytes = packing.num_tokens * format.token_bytes();
  std::byte* const own = cargo.incoming + ranks_.replica() * bytes;
  packing.to = in_messages(own, format);
  launch(context_.queue(), packing, 1);

  std::vector<Links::Message> sends;
  std::vector<Links::Message> receipts;
  for (const int peer : peers_in_other_replicas(ranks_)) {
    sends.push_back({peer, own, bytes});
    receipts.push_back({peer, cargo.incoming + ranks_.layout.replica_of(peer) * bytes, bytes});
  }
  if (!sends.empty()) transfer(sends, receipts, extent);
  extent.num_received = num_ranks() * slice_;
  std::ranges::fill(itinerary_->front().num_rows, slice_);
}

Travellers Exchanges::dispatch(const Cargo& cargo, Extent& extent) {
  const WireFormat format{cargo.top_k, cargo.row_bytes};
  const Travellers arrivals = in_messages(cargo.incoming, format);
  itinerary_ = &itineraries_.at(cargo.num_experts)[static_cast<int>(extent.dispatch_method)];
  slice_ = ceil_div(extent.count(cargo.rows), ranks_.layout.tensor);
  extent.num_received = 0;
  if (slice_ == 0) return arrivals;

  Packing packing{.from = cargo.tokens,
                  .end_token = extent.count(cargo.rows),
                  .num_live = cargo.num_live,
                  .to = in_messages(cargo.outgoing, format),
                  .top_k = cargo.top_k,
                  .row_bytes = cargo.row_bytes};
  if (extent.dispatch_method == DispatchMethod::allgather) {
    send_to_all_replicas(packing, cargo, extent);
    return arrivals;
  }
  packing.first_token = ranks_.tensor_rank() * slice_;
  for (Leg& leg : *itinerary_) {
    send_out(leg, packing, cargo, extent);
    packing.from = arrivals;
    packing.first_token = 0;
    packing.end_token = extent.num_received;
    packing.num_live = nullptr;
  }
  return arrivals;
}

void Exchanges::combine(const Returns& returns, Extent& extent) {
  if (slice_ == 0) return;
  const int64_t row_bytes = int64_t{returns.width} * 4;
  float* const own_sums = returns.sums + int64_t{ranks_.tensor_rank()} * slice_ * returns.width;
  float* partials = returns.partials;
  for (auto leg = itinerary_->rbegin(); leg != itinerary_->rend(); ++leg) {
    const Hop::Routing& routing = leg->routing;
    const int num_places = routing.max_tokens * slice_;
    const std::span counts(leg->num_rows);
    transfer(
        messages_at(partials, routing.sources, counts.last(routing.sources.size()), num_places, row_bytes),
        messages_at(returns.replies, routing.targets, counts, num_places, row_bytes), extent);
    partials = leg + 1 == itinerary_->rend() ? own_sums : returns.sums;
    launch(context_.queue(), ReplySum{returns.replies, leg->places.data<int>(), leg->node_of_target, partials,
                                      static_cast<int>(routing.targets.size()), num_places, returns.width});
  }
  links_.gather(own_sums, returns.sums, int64_t{slice_} * returns.width);
}

}  // namespace moraine::cuda
