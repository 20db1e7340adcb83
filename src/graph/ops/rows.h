#pragma once

#include "graph/ops/op.h"

// Ops that fetch, move or change one row at a time. Each comment gives inputs -> outputs.
namespace moraine::op {

// -> the rows of one of the graph's inputs
struct Input {
  static constexpr Traits kTraits{.name = "input", .needs_every_token = true};
  InputId input = 0;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// -> the table's row for each token. A token that another rank's table holds gets zeros.
struct Embed {
  static constexpr Traits kTraits{.name = "embed", .needs_every_token = true};
  MatrixId table = 0;
  int first_token = 0;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// -> the token's id. A vocabulary has 2^24 tokens at most, so a float holds it.
struct TokenId {
  static constexpr Traits kTraits{.name = "token_id", .needs_every_token = true};

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x -> x + a square table of rows, stretched bilinearly from corner to corner over the patches of a sequence.
// A sequence ends in its far corner.
struct AddGridEmbedding {
  static constexpr Traits kTraits{.name = "add_grid_embedding", .needs_every_token = true};
  MatrixId table = 0;
  int side = 1;
  InputId positions = 0;  // time, row and column

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x -> x, but a token that has a row of the input gets as many columns of that, in place of x or added to it
struct MergeInput {
  static constexpr Traits kTraits{.name = "merge_input", .needs_every_token = true};
  InputId input = 0;
  int first_column = 0;
  bool adds = false;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x -> x in another type of float
struct Cast {
  static constexpr Traits kTraits{"cast"};
  DType element = DType::f32;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x -> x * factor
struct Scale {
  static constexpr Traits kTraits{"scale"};
  float factor = 1;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x -> x * factors. There is a factor for each column, or one for all.
struct ScaleColumns {
  static constexpr Traits kTraits{"scale_columns"};
  Vector factors;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x, y -> x + y
struct Add {
  static constexpr Traits kTraits{"add"};

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x -> norm(x), or: x, update -> norm(x + update), x + update
struct AddNorm {
  static constexpr Traits kTraits{"add_norm"};
  Norm norm;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x -> each run of `group_size` columns, normed by itself. The gain is as wide as one run, or as all of x.
struct GroupNorm {
  static constexpr Traits kTraits{"group_norm"};
  Norm norm;
  int group_size = 1;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// parts... -> the parts side by side
struct Concat {
  static constexpr Traits kTraits{"concat"};

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x -> some of its columns, side by side
struct PickColumns {
  static constexpr Traits kTraits{"pick_columns"};
  std::vector<Range> columns;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x -> the rows of x that the step wants outputs for
struct SelectOutputs {
  static constexpr Traits kTraits{.name = "select_outputs", .needs_every_token = true};

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

// x -> for each output of the step, `count` rows of x from there on, side by side
struct MergeRows {
  static constexpr Traits kTraits{.name = "merge_rows", .needs_every_token = true};
  int count = 1;

  ValueTypes infer(const Operands& in) const;
  Row evaluate(Evaluation& at) const;
};

}  // namespace moraine::op
