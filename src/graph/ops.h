#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "checkpoint/matrix.h"
#include "graph/exchange_ops.h"

// The op set. Each comment gives inputs -> outputs; reference.cc and scalar.cc give the arithmetic.
namespace moraine {

using MatrixId = int;  // into Graph::matrices
using CacheId = int;   // into Graph::caches

// x / sqrt(mean(x^2) + epsilon) * gain + bias
struct Norm {
  Vector gain;
  std::optional<Vector> bias;
  float epsilon = 0;
};

namespace op {

// -> the step's input rows
struct Input {
  static constexpr const char* kName = "input";
};

// -> the table's row for each token. A token that another rank's table holds gets zeros.
struct Embed {
  static constexpr const char* kName = "embed";
  MatrixId table = 0;
  int first_token = 0;
};

// x -> x * factor
struct Scale {
  static constexpr const char* kName = "scale";
  float factor = 1;
};

// x, y -> x + y
struct Add {
  static constexpr const char* kName = "add";
};

// x -> norm(x), or: x, update -> norm(x + update), x + update
struct AddNorm {
  static constexpr const char* kName = "add_norm";
  Norm norm;
};

// x -> codes: the int8 values and the scale of x, in a form that is the same on every device
struct RoundRows {
  static constexpr const char* kName = "round_rows";
  InputQuantization rounding;
};

// x -> x as the int8 inputs of a matrix, or: x, routes -> a copy of x for the matrix of each chosen expert.
// x may be codes that are rounded as the matrices want.
struct Quantize {
  static constexpr const char* kName = "quantize";
  std::vector<MatrixId> matrices;
};

// x -> the product with a matrix, as matrix.h defines it
struct Linear {
  static constexpr const char* kName = "linear";
  MatrixId matrix = 0;
};

// heads side by side -> for each, the product of its first inputs with its own matrix, which takes floats
struct HeadLinear {
  static constexpr const char* kName = "head_linear";
  std::vector<MatrixId> matrices;
};

// parts... -> the parts side by side
struct Concat {
  static constexpr const char* kName = "concat";
};

// [gate, up] -> silu(gate) * up
struct SiluMul {
  static constexpr const char* kName = "silu_mul";
};

// -> [cos, sin] of position * frequency, each times `amplitude`
struct RopeAngles {
  static constexpr const char* kName = "rope_angles";
  std::vector<float> frequencies;
  float amplitude = 1;
};

// [queries, keys, values], angles -> queries. Queries and keys are normed head by head, if there are
// norms, and rotated in halves, as far into a head as there are angles. Keys and values go into the cache.
struct RopeCache {
  static constexpr const char* kName = "rope_cache";
  CacheId cache = 0;
  std::optional<Norm> query_norm;
  std::optional<Norm> key_norm;
};

// queries -> causal attention over the cache
struct Attention {
  static constexpr const char* kName = "attention";
  CacheId cache = 0;
  float scale = 1;
  std::optional<int> window;  // how many keys a query sees, its own included
};

// queries, [latent, rotary key], angles -> the rotary end of each head of the queries, rotated. The latent is
// normed and the key rotated, and they go into the cache.
struct LatentCache {
  static constexpr const char* kName = "latent_cache";
  CacheId cache = 0;
  int num_heads = 0;
  Norm norm;
  bool interleaved = false;  // rotary inputs come as pairs of neighbours; they always leave as halves
};

// queries for the latents, queries for the rotary keys -> for each head, causal attention over a cache of
// latents, which are the values too. A score is the sum of the two products.
struct LatentAttention {
  static constexpr const char* kName = "latent_attention";
  CacheId cache = 0;
  float scale = 1;
};

// router logits -> routes: the top_k experts by rank, in the order of their numbers, weighted by their
// scores. Of two equal ranks the lower number wins.
struct Route {
  static constexpr const char* kName = "route";
  static constexpr float kLeastSigmoidTotal = 1e-20F;  // added to what renormalizing divides by

  enum class Scoring {
    softmax,  // an expert ranks by its logit, and a group by its best expert
    sigmoid,  // an expert ranks by its score, and a group by the sum of its best two
  };

  int top_k = 1;
  bool renormalize = false;  // so that the chosen weights sum to 1
  float scale = 1;           // of the weights, after that
  Scoring scoring = Scoring::softmax;
  std::optional<Vector> bias;  // is added to the ranks, and not to the weights
  int num_groups = 1;          // of consecutive experts
  int top_groups = 1;          // the experts are chosen from these
};

// routes -> groups: for each expert, the copies of tokens that go to it
struct Dispatch {
  static constexpr const char* kName = "dispatch";

  // What the load is counted under.
  int layer = 0;
  int first_expert = 0;
};

// x, groups -> for each copy, the product with its expert's matrix. x has a row for each token or each copy.
struct GroupedLinear {
  static constexpr const char* kName = "grouped_linear";
  std::vector<MatrixId> matrices;
};

// copies, routes -> for each token, the weighted sum of its copies, in the order of the routes
struct Combine {
  static constexpr const char* kName = "combine";
};

// x -> the rows of x that the step wants outputs for
struct SelectOutputs {
  static constexpr const char* kName = "select_outputs";
};

}  // namespace op

using Op = std::variant<op::Input, op::Embed, op::Scale, op::Add, op::AddNorm, op::Quantize, op::Linear,
                        op::HeadLinear, op::Concat, op::SiluMul, op::RopeAngles, op::RopeCache, op::Attention,
                        op::LatentCache, op::LatentAttention, op::Route, op::Dispatch, op::GroupedLinear,
                        op::Combine, op::SelectOutputs, op::RoundRows, op::GatherColumns,
                        op::GatherEmbeddings, op::SendToExperts, op::CollectFromExperts>;

inline bool is_exchange(const Op& op) {
  return std::visit([]<typename Held>(const Held&) { return std::is_base_of_v<op::Exchange, Held>; }, op);
}

inline const char* name_of(const Op& op) {
  return std::visit([](const auto& held) { return held.kName; }, op);
}

}  // namespace moraine
