#pragma once

#include <memory>
#include <span>

#include "graph/ops/activations.h"
#include "graph/ops/exchanges.h"
#include "graph/ops/op.h"

// A mixture of experts, from the router's logits on.
namespace moraine::op {

// router logits -> routes: the top_k experts by rank, in the order of their numbers, weighted by their
// scores. Of two equal ranks the lower number wins.
struct Route {
  static constexpr Traits kTraits{"route"};
  static constexpr float kLeastTotal = 1e-20F;  // added to what renormalizing divides by, but for softmax

  enum class Scoring {
    softmax,        // an expert ranks by its logit, and a group by its best expert
    sigmoid,        // an expert ranks by its score, and a group by the sum of its best two
    sqrt_softplus,  // likewise
  };

  int top_k = 1;
  bool renormalize = false;  // so that the chosen weights sum to 1
  float scale = 1;           // of the weights, after that
  Scoring scoring = Scoring::softmax;
  std::optional<Vector> bias;           // is added to the ranks, and not to the weights
  int num_groups = 1;                   // of consecutive experts
  int top_groups = 1;                   // the experts are chosen from these
  std::optional<Vector> expert_scales;  // of the weights, at the very end

  // If set, nothing is ranked: a second input has the token's id, and this has top_k experts for each id. An
  // expert that is named again gets that weight too, and its place goes to the lowest that is not named,
  // with a weight of 0.
  std::shared_ptr<const std::vector<int>> experts_by_token;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// routes -> sorted routes
struct SortRoutes {
  static constexpr Traits kTraits{"sort_routes"};

  // The layer under which the experts' load is counted.
  int layer = 0;
  int first_expert = 0;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x, sorted routes -> for each copy, the product with its expert's matrix. x has a row for each token or each
// copy.
struct GroupedLinear {
  static constexpr Traits kTraits{"grouped_linear"};
  std::vector<MatrixId> matrices;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// copies, routes -> for each token, the weighted sum of its copies, in the order of the routes
struct Combine {
  static constexpr Traits kTraits{"combine"};

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x, routes -> for each token, the weighted sum of the gated MLPs that its routes name, on whichever ranks
struct Experts {
  static constexpr Traits kTraits{"experts"};
  int layer = 0;

  // With expert parallelism: the experts that this rank has, whole. Otherwise it has a slice of each.
  std::optional<Range> own_experts;
  std::optional<InputQuantization> rounding;  // of x, if it can travel as codes

  // One for each own expert: of its gate and up projections, or of the gates and then of the up projections.
  // Then of its down projection, which is whole until the graph is lowered.
  std::vector<MatrixId> matrices;
  int num_matrices_each = 2;
  RowSplit split;
  GatedActivation activation;

  std::span<const MatrixId> down_projections() const {
    return std::span(matrices).last(matrices.size() / num_matrices_each);
  }

  ValueTypes infer(const Operands& in) const;
  Value expand(GraphBuilder& graph, std::span<const Value> inputs) const;
};

}  // namespace moraine::op
