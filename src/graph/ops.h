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
using StateId = int;   // into Graph::states

// x / sqrt(mean(x^2) + epsilon) * gain + bias
struct Norm {
  Vector gain;
  std::optional<Vector> bias;
  float epsilon = 0;
  bool centered = false;  // x loses its mean first, which makes it a LayerNorm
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

// x -> x + a square table of rows, stretched bilinearly from corner to corner over the patches of a sequence.
// A patch's row and column are its last two rotary positions, and a sequence ends in its far corner.
struct AddGridEmbedding {
  static constexpr const char* kName = "add_grid_embedding";
  MatrixId table = 0;
  int side = 1;
};

// x -> x, but a token that has a picture row gets as many columns of that, in place of x or added to it
struct PictureRows {
  static constexpr const char* kName = "picture_rows";
  int first_column = 0;
  bool adds = false;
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

// x -> some of its columns, side by side
struct PickColumns {
  static constexpr const char* kName = "pick_columns";
  std::vector<Range> columns;
};

// [gate, up] -> silu(gate) * up
struct SiluMul {
  static constexpr const char* kName = "silu_mul";
};

// x, gates -> x * sigmoid(gates). There is a gate for each column, or one for all.
struct SigmoidMul {
  static constexpr const char* kName = "sigmoid_mul";
};

// x -> x times the normal distribution function of x, or times its approximation by tanh
struct Gelu {
  static constexpr const char* kName = "gelu";
  bool by_tanh = false;
};

// -> [cos, sin] of position * frequency, each times `amplitude`
struct RopeAngles {
  static constexpr const char* kName = "rope_angles";
  std::vector<float> frequencies;
  float amplitude = 1;
  std::vector<int> axes;  // which of the three rotary positions each frequency takes; empty for the plain one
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

// [queries, keys, values], angles -> attention among all the rows of each sequence, without a cache. Queries
// and keys are rotated in halves; a head is as wide as the angles.
struct EncoderAttention {
  static constexpr const char* kName = "encoder_attention";
  float scale = 1;
};

// [queries, keys, values, gates], [b, a] -> linear attention by the gated delta rule. Queries, keys and
// values go through a causal convolution and silu, and q and k are scaled to length 1. Then each value head
// does
//
//   S = S * exp(-rate * softplus(a + step_bias))
//   S = S + k (v - S'k)' * sigmoid(b)
//   y = norm(S'q / sqrt(key_dim)) * silu(gates)
struct GatedDelta {
  static constexpr const char* kName = "gated_delta";
  static constexpr float kLengthEpsilon = 1e-6F;  // added to the square of a length

  StateId state = 0;
  int num_key_heads = 1;  // neighbouring value heads share queries and keys
  Vector taps;            // [tap][queries, keys, values]; the last tap is for the token itself
  Vector log_rates;
  Vector step_biases;
  Norm norm;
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

// x -> for each output of the step, `count` rows of x from there on, side by side
struct MergeRows {
  static constexpr const char* kName = "merge_rows";
  int count = 1;
};

}  // namespace op

using Op = std::variant<op::Input, op::Embed, op::Scale, op::Add, op::AddNorm, op::Quantize, op::Linear,
                        op::HeadLinear, op::Concat, op::SiluMul, op::RopeAngles, op::RopeCache, op::Attention,
                        op::LatentCache, op::LatentAttention, op::Route, op::Dispatch, op::GroupedLinear,
                        op::Combine, op::SelectOutputs, op::RoundRows, op::GatherColumns,
                        op::GatherEmbeddings, op::SendToExperts, op::CollectFromExperts, op::AddGridEmbedding,
                        op::PictureRows, op::PickColumns, op::SigmoidMul, op::Gelu, op::EncoderAttention,
                        op::GatedDelta, op::MergeRows>;

inline bool is_exchange(const Op& op) {
  return std::visit([]<typename Held>(const Held&) { return std::is_base_of_v<op::Exchange, Held>; }, op);
}

inline const char* name_of(const Op& op) {
  return std::visit([](const auto& held) { return held.kName; }, op);
}

}  // namespace moraine
