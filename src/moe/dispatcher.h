#pragma once

#include <compare>
#include <cstddef>
#include <memory>
#include <span>

#include "base/numbers.h"
#include "base/strided.h"
#include "comm/round.h"

namespace moraine {

// One of a token's routes.
struct Choice {
  int expert;
  float weight;
};

// A token on its way: its top_k routes, in the order of the experts' numbers, and its row in whatever form.
struct RoutedToken {
  const Choice* routes;
  const std::byte* row;
};

// The tokens of one replica, which all its ranks have.
struct ReplicaTokens {
  int count = 0;
  Strided<const Choice> routes;
  Strided<const std::byte> rows;
  int row_bytes = 0;  // a multiple of 4, and the same in every replica
};

struct DispatchShape {
  int num_experts = 0;
  int top_k = 0;
  int width = 0;       // floats in an expert's output. A row that is sent is one float longer at most.
  int max_tokens = 0;  // of a replica

  auto operator<=>(const DispatchShape&) const = default;

  int max_row_bytes() const { return (width + 1) * 4; }
};

inline Range experts_of(int rank, int num_ranks, int num_experts) {
  return share({0, num_experts}, rank, num_ranks);
}

// The tokens of its replica that a rank gets the sums for.
inline Range slice_of(int num_tokens, int rank, const Layout& layout) {
  return share({0, num_tokens}, layout.tensor_rank_of(rank), layout.tensor);
}

// Takes tokens to the ranks that have their experts, and the results back. A token goes to a rank once, with
// its routing weights, however many of its experts are there. Every rank calls, with tokens or without.
class Dispatcher {
 public:
  // The tokens that have an expert on this rank. Valid until it is given to combine().
  struct [[nodiscard]] Handle {
    std::span<const RoutedToken> arrivals;
    int num_replica_tokens = 0;
  };

  virtual ~Dispatcher() = default;

  virtual Handle dispatch(const ReplicaTokens& tokens) = 0;

  // `partials` has, for each arrival, the weighted sum of its experts here. Writes this rank's slice of
  // `sums`, in the order of TreeSum.
  virtual void combine(Handle handle, Strided<const float> partials, Strided<float> sums) = 0;

  virtual Traffic traffic() const = 0;
};

// Every rank sees every token, and the dense partial sums are reduced.
std::unique_ptr<Dispatcher> make_allgather(const Ranks& ranks, const DispatchShape& shape);

// Counts go first, and then exactly the rows that are needed.
std::unique_ptr<Dispatcher> make_all2allv(const Ranks& ranks, const DispatchShape& shape);

// Live rows go straight into fixed places that wait for them. No count is exchanged.
std::unique_ptr<Dispatcher> make_mc2(const Ranks& ranks, const DispatchShape& shape);

// As MC2, but a token crosses to a node once, fans out there, and comes back as one partial sum.
std::unique_ptr<Dispatcher> make_hierarchical_mc2(const Ranks& ranks, const DispatchShape& shape);

}  // namespace moraine
