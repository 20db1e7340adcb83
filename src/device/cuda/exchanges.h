#pragma once

#include <array>
#include <map>
#include <vector>

#include "comm/round.h"
#include "device/cuda/arena.h"
#include "device/cuda/links.h"
#include "device/cuda/weights.h"
#include "moe/itinerary.h"

namespace moraine::cuda {

// Carries rows along the itineraries of moe/, without their leaving the GPUs. NCCL must know the size of a
// message beforehand, and a graph must know it for good, so a message has a place for every token that could
// be in it. Only All2AllV asks for the counts, and waits for them.
class Exchanges {
 public:
  struct Cargo {
    Travellers tokens;
    const int* num_live = nullptr;
    Rows rows = Rows::tokens;
    int num_experts = 0;
    int top_k = 0;
    int row_bytes = 0;
    std::byte* outgoing = nullptr;  // both have room for a message to or from every rank
    std::byte* incoming = nullptr;
  };

  struct Returns {
    float* partials = nullptr;  // a row for each arrival
    int width = 0;
    float* replies = nullptr;  // both have as much room
    float* sums = nullptr;
  };

  Exchanges(const Context& context, Links& links, WeightStore& weights, const Graph& graph, int max_tokens);

  // The most places that a dispatch of this many tokens in each replica may fill on one rank.
  static int most_received(const Ranks& ranks, int max_tokens);

  Links& links() const { return links_; }
  int num_ranks() const { return links_.ranks().layout.num_ranks(); }
  bool has_experts() const { return !itineraries_.empty(); }

  // Makes the extent of an eager step that of the largest in any replica. All ranks call it together.
  void agree_on(Extent& extent);

  // Returns the arrivals, of which there are then extent.num_received.
  Travellers dispatch(const Cargo& cargo, Extent& extent);

  // Leaves the total for each of the replica's tokens in `sums`.
  void combine(const Returns& returns, Extent& extent);

 private:
  // A hop, with what its way back must remember.
  struct Leg {
    Hop::Routing routing;  // for slices of one token
    const int* target_of_expert = nullptr;
    const int* node_of_target = nullptr;
    Memory places;
    Memory counts;              // by target, then by source
    std::vector<int> num_rows;  // the same, in the exchange under way
  };
  using Itinerary = std::vector<Leg>;

  Leg make_leg(Hop::Routing routing, int max_slice, WeightStore& weights) const;
  void exchange_counts(Leg& leg, Extent& extent);
  void send_out(Leg& leg, Packing packing, const Cargo& cargo, Extent& extent);
  void send_to_all_replicas(Packing packing, const Cargo& cargo, Extent& extent);
  void transfer(std::span<const Links::Message> sends, std::span<const Links::Message> receipts,
                Extent& extent);

  const Context& context_;
  Links& links_;
  const Ranks& ranks_;
  PostedRound extents_;
  Memory counts_on_host_;
  std::map<int, std::array<Itinerary, kDispatchMethodNames.size()>> itineraries_;  // by the number of experts

  // From a dispatch to its combine.
  Itinerary* itinerary_ = nullptr;
  int slice_ = 0;  // of the replica's tokens, for each of its ranks
};

}  // namespace moraine::cuda
