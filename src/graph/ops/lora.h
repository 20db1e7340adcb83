#pragma once

#include "graph/ops/op.h"

// LoRA adapters, of which each token of a step may have its own.
namespace moraine::op {

// -> the number of the token's adapter, as a float: 0 if the input has no row for it
struct LoraId {
  static constexpr Traits kTraits{.name = "lora_id", .needs_every_token = true};
  InputId input = 0;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x, ids -> what the token's adapter adds to a product with x: b (a x) for each of its terms, and else zeros.
// Or: x, routes, ids -> the same for each copy, by its expert.
struct Lora {
  static constexpr Traits kTraits{"lora"};
  int outputs = 0;
  std::vector<std::vector<LoraTerm>> terms;  // by expert. No two of one adapter share an output.

  // x is a token's id, and stands for a row of `a`, which has those of the tokens from `first_input` on.
  bool looks_up = false;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

}  // namespace moraine::op
