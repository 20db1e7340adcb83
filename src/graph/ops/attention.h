#pragma once

#include <array>
#include <span>

#include "graph/ops/op.h"

// Rotary positions, and attention of each kind.
namespace moraine::op {

// -> [cos, sin] of position * frequency, each times `amplitude`
struct RopeAngles {
  static constexpr Traits kTraits{.name = "rope_angles", .needs_every_token = true};
  std::vector<float> frequencies;
  float amplitude = 1;

  // For M-RoPE: which column of the input `positions` each frequency takes. Without a row there, a token has
  // its plain position on every axis.
  std::vector<int> axes;
  InputId positions = 0;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x, angles -> x, with as many columns of each head rotated as there are angles
struct Rotate {
  static constexpr Traits kTraits{"rotate"};
  int head_dim = 0;
  int first_column = 0;      // of those, within a head
  bool interleaved = false;  // neighbours make a pair, and not columns that lie half the angles apart
  bool backwards = false;

  // The columns of a head that turn from the first towards the second.
  std::array<int, 2> pair(int index, int num_pairs) const {
    const int low = first_column + (interleaved ? 2 * index : index);
    const int high = low + (interleaved ? 1 : num_pairs);
    return backwards ? std::array{high, low} : std::array{low, high};
  }

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// [queries, keys, values], angles -> queries. Queries and keys are normed head by head, if there are
// norms, and rotated in halves, as far into a head as there are angles. Keys and values go into the cache.
struct RopeCache {
  static constexpr Traits kTraits{.name = "rope_cache", .needs_every_token = true};
  CacheId cache = 0;
  std::optional<Norm> query_norm;
  std::optional<Norm> key_norm;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// queries -> causal attention over the cache
struct Attention {
  static constexpr Traits kTraits{.name = "attention", .needs_every_token = true};
  CacheId cache = 0;
  float scale = 1;
  std::optional<Vector> sinks;  // for each head, one more score, whose value is zeros

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// queries, [latent, rotary key], angles -> the rotary end of each head of the queries, rotated. The latent is
// normed and the key rotated, and they go into the cache.
struct LatentCache {
  static constexpr Traits kTraits{.name = "latent_cache", .needs_every_token = true};
  CacheId cache = 0;
  int num_heads = 0;
  Norm norm;
  bool interleaved = false;  // rotary inputs come as pairs of neighbours; they always leave as halves

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// queries for the latents, queries for the rotary keys -> for each head, causal attention over a cache of
// latents, which are the values too. A score is the sum of the two products.
struct LatentAttention {
  static constexpr Traits kTraits{.name = "latent_attention", .needs_every_token = true};
  CacheId cache = 0;
  float scale = 1;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// queries, [latent, rotary key], angles -> attention over the keys and values that each head's matrices make
// of the latents. Expanded, it takes the absorbed form, in which none of those is ever made.
struct MultiHeadLatentAttention {
  static constexpr Traits kTraits{.name = "multi_head_latent_attention", .needs_every_token = true};
  LatentCache write;
  float scale = 1;
  std::vector<MatrixId>
      matrices;  // for each head, from its query to the latent; then from the latent to its value

  ValueTypes infer(const Operands& in) const;
  Value expand(GraphBuilder& graph, std::span<const Value> inputs) const;
};

// [queries, keys, values], angles -> attention among all the rows of each sequence, without a cache. Queries
// and keys are rotated in halves; a head is as wide as the angles. Without angles nothing is rotated.
struct EncoderAttention {
  static constexpr Traits kTraits{.name = "encoder_attention", .needs_every_token = true};
  float scale = 1;
  int head_dim = 0;  // if there are no angles

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

}  // namespace moraine::op
