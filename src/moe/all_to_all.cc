#include "moe/itinerary.h"

// The dispatchers that send a token only where it is needed. Each rank of a replica sends its slice of the
// replica's tokens.
namespace moraine {
namespace {

class OwnSlice {
 public:
  OwnSlice(const Ranks& ranks, const DispatchShape& shape) : ranks_(ranks), capacity_(shape.max_tokens) {
    tokens_.reserve(max_size());
  }

  int max_size() const { return ceil_div(capacity_, ranks_.layout.tensor); }
  Range of(int num_tokens) const { return slice_of(num_tokens, ranks_.rank(), ranks_.layout); }

  std::span<const RoutedToken> take(const ReplicaTokens& replica) {
    if (replica.count > capacity_) {
      throw Error("a dispatcher for {} tokens was given {}", capacity_, replica.count);
    }
    tokens_.clear();
    for (int token = of(replica.count).begin; token < of(replica.count).end; ++token) {
      tokens_.push_back({replica.routes[token], replica.rows[token]});
    }
    return tokens_;
  }

 private:
  const Ranks& ranks_;
  int capacity_;
  std::vector<RoutedToken> tokens_;
};

class FullMesh final : public Dispatcher {
 public:
  FullMesh(const Ranks& ranks, const DispatchShape& shape, Hop::Receipt receipt)
      : slice_(ranks, shape),
        hop_(ranks, shape, hop_to_all(ranks, shape.num_experts, slice_.max_size()), receipt) {}

  Handle dispatch(const ReplicaTokens& tokens) override {
    return {hop_.forward(slice_.take(tokens), tokens.row_bytes), tokens.count};
  }

  void combine(Handle handle, Strided<const float> partials, Strided<float> sums) override {
    hop_.backward(partials, sums.from(slice_.of(handle.num_replica_tokens).begin));
  }

  Traffic traffic() const override { return hop_.traffic(); }

 private:
  OwnSlice slice_;
  Hop hop_;
};

// On the way back, the inner hop adds the ranks of a node and the outer one the nodes: the same tree.
class Hierarchy final : public Dispatcher {
 public:
  Hierarchy(const Ranks& ranks, const DispatchShape& shape)
      : width_(shape.width),
        slice_(ranks, shape),
        between_nodes_(ranks, shape, hop_to_nodes(ranks, shape.num_experts, slice_.max_size()),
                       Hop::Receipt::posted),
        within_node_(ranks, shape, hop_within_node(ranks, shape.num_experts, slice_.max_size()),
                     Hop::Receipt::posted),
        node_sums_(int64_t{between_nodes_.max_arrivals()} * width_ * 4, "a combine") {}

  Handle dispatch(const ReplicaTokens& tokens) override {
    const std::span<const RoutedToken> in_node =
        between_nodes_.forward(slice_.take(tokens), tokens.row_bytes);
    return {within_node_.forward(in_node, tokens.row_bytes), tokens.count};
  }

  void combine(Handle handle, Strided<const float> partials, Strided<float> sums) override {
    const Strided<float> node_sums{reinterpret_cast<float*>(node_sums_.data()), width_};
    within_node_.backward(partials, node_sums);
    between_nodes_.backward(node_sums, sums.from(slice_.of(handle.num_replica_tokens).begin));
  }

  Traffic traffic() const override {
    Traffic total = between_nodes_.traffic();
    total += within_node_.traffic();
    return total;
  }

 private:
  int width_;
  OwnSlice slice_;
  Hop between_nodes_;
  Hop within_node_;
  Pages node_sums_;
};

}  // namespace

std::unique_ptr<Dispatcher> make_all2allv(const Ranks& ranks, const DispatchShape& shape) {
  return std::make_unique<FullMesh>(ranks, shape, Hop::Receipt::counted);
}

std::unique_ptr<Dispatcher> make_mc2(const Ranks& ranks, const DispatchShape& shape) {
  return std::make_unique<FullMesh>(ranks, shape, Hop::Receipt::posted);
}

std::unique_ptr<Dispatcher> make_hierarchical_mc2(const Ranks& ranks, const DispatchShape& shape) {
  return std::make_unique<Hierarchy>(ranks, shape);
}

}  // namespace moraine
