#include <algorithm>

#include "comm/tree_sum.h"
#include "moe/itinerary.h"

namespace moraine {
namespace {

Round::Shape across_replicas(const Ranks& ranks, const DispatchShape& shape) {
  const std::vector<int> peers = peers_in_other_replicas(ranks);
  return {"a dispatch", peers, peers, shape.max_tokens * widest_format(shape).token_bytes()};
}

Round::Shape among_all(const Ranks& ranks, const DispatchShape& shape) {
  const std::vector<int> peers = ranks.topology.ranks_by_node();
  return {"a combine", peers, peers,
          int64_t{ceil_div(shape.max_tokens, ranks.layout.tensor)} * shape.width * 4};
}

// What travels depends on the number of tokens alone, never on their routes.
class AllGather final : public Dispatcher {
 public:
  AllGather(const Ranks& ranks, const DispatchShape& shape)
      : ranks_(ranks),
        shape_(shape),
        own_experts_(experts_of(ranks.rank(), ranks.layout.num_ranks(), shape.num_experts)),
        gather_(ranks, across_replicas(ranks, shape)),
        reduce_(ranks, among_all(ranks, shape)),
        packed_(int64_t{ranks.layout.data} * shape.max_tokens * widest_format(shape).token_bytes(),
                "a dispatch"),
        sum_(shape.width),
        first_of_replica_(ranks.layout.data + 1) {
    messages_.reserve(ranks.layout.num_ranks());
    arrivals_.reserve(ranks.layout.data * shape.max_tokens);
    is_arrival_.reserve(arrivals_.capacity());
  }

  Handle dispatch(const ReplicaTokens& tokens) override {
    const WireFormat format{shape_.top_k, tokens.row_bytes};
    std::byte* end = packed_.data();
    for (int token = 0; token < tokens.count; ++token) {
      end = format.write({tokens.routes[token], tokens.rows[token]}, end);
    }
    const Bytes own(packed_.data(), end);
    messages_.assign(ranks_.layout.data - 1, own);
    const std::span<const Bytes> others = gather_.exchange(messages_);

    arrivals_.clear();
    is_arrival_.clear();
    for (int replica = 0, other = 0; replica < ranks_.layout.data; ++replica) {
      const Bytes message = replica == ranks_.replica() ? own : others[other++];
      for (int i = 0; i < format.count(message); ++i) consider(format.read(message, i));
      first_of_replica_[replica + 1] = static_cast<int>(is_arrival_.size());
    }
    return {arrivals_, tokens.count};
  }

  void combine(Handle handle, Strided<const float> partials, Strided<float> sums) override {
    gather_.release();
    const Strided<float> dense{reinterpret_cast<float*>(packed_.data()), shape_.width};
    for (int token = 0, arrival = 0; token < std::ssize(is_arrival_); ++token) {
      is_arrival_[token] ? std::copy_n(partials[arrival++], shape_.width, dense[token])
                         : std::fill_n(dense[token], shape_.width, 0.0F);
    }
    const std::vector<int>& peers = reduce_.shape().targets;
    messages_.clear();
    for (const int peer : peers) {
      const int replica = ranks_.layout.replica_of(peer);
      const int first = first_of_replica_[replica];
      const Range slice = slice_of(first_of_replica_[replica + 1] - first, peer, ranks_.layout);
      messages_.push_back(std::as_bytes(std::span(dense[first + slice.begin], dense[first + slice.end])));
    }

    const std::span<const Bytes> replies = reduce_.exchange(messages_);
    const Range slice = slice_of(handle.num_replica_tokens, ranks_.rank(), ranks_.layout);
    for (int row = 0; row < slice.size(); ++row) {
      sum_.start(sums[slice.begin + row]);
      for (size_t peer = 0; peer < peers.size(); ++peer) {
        sum_.add(ranks_.topology.node_of(peers[peer]),
                 reinterpret_cast<const float*>(replies[peer].data()) + int64_t{row} * shape_.width);
      }
      sum_.finish();
    }
    reduce_.release();
  }

  Traffic traffic() const override {
    Traffic total = gather_.traffic();
    total += reduce_.traffic();
    return total;
  }

 private:
  void consider(const RoutedToken& token) {
    const auto is_own = [this](const Choice& route) { return own_experts_.contains(route.expert); };
    is_arrival_.push_back(std::ranges::any_of(std::span(token.routes, shape_.top_k), is_own));
    if (is_arrival_.back()) arrivals_.push_back(token);
  }

  const Ranks& ranks_;
  DispatchShape shape_;
  Range own_experts_;
  PostedRound gather_;
  PostedRound reduce_;
  Pages packed_;
  TreeSum sum_;

  // Of the exchange under way.
  std::vector<Bytes> messages_;
  std::vector<RoutedToken> arrivals_;
  std::vector<bool> is_arrival_;       // for the tokens of all replicas
  std::vector<int> first_of_replica_;  // among those, and the total
};

}  // namespace

std::unique_ptr<Dispatcher> make_allgather(const Ranks& ranks, const DispatchShape& shape) {
  return std::make_unique<AllGather>(ranks, shape);
}

}  // namespace moraine
