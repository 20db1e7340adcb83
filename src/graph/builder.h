#pragma once

#include <utility>
#include <vector>

#include "graph/graph.h"

namespace moraine {

// Appends ops to a graph. Shapes are checked here, once, so that kernels can trust their arguments.
class GraphBuilder {
 public:
  struct NormedSum {
    Value normed;
    Value sum;
  };

  struct Received {
    Value rows;
    Value routes;
  };

  MatrixId add_matrix(Matrix matrix);
  MatrixId borrow_matrix(const GraphBuilder& lender, MatrixId id);
  CacheId add_cache(CacheSpec cache);
  StateId add_state(StateSpec state);
  const Matrix& matrix(MatrixId id) const { return graph_.matrices[id]; }
  int width(Value value) const { return graph_.type(value).width; }
  const Norm& norm_that_made(Value normed) const;

  Value input(int width);
  Value embed(MatrixId table, int first_token = 0);
  Value add_grid_embedding(Value x, op::AddGridEmbedding op);
  Value picture_rows(Value x, op::PictureRows op = {});
  Value scale(Value x, float factor);
  Value add(Value x, Value y);
  Value norm(Value x, Norm norm);
  NormedSum add_norm(Value x, Value update, Norm norm);
  Value linear(Value x, MatrixId matrix);
  Value head_linear(Value heads, std::vector<MatrixId> matrices);
  Value concat(std::vector<Value> parts);
  Value pick_columns(Value x, std::vector<Range> columns);
  Value merge_rows(Value x, int count);
  Value silu_mul(Value gate_up);
  Value sigmoid_mul(Value x, Value gates);
  Value gelu(Value x, op::Gelu op);

  Value rope_angles(op::RopeAngles op);
  Value rope_cache(Value qkv, Value angles, op::RopeCache op);
  Value attention(Value queries, op::Attention op);
  Value latent_cache(Value queries, Value compressed, Value angles, op::LatentCache op);
  Value latent_attention(Value queries, Value rotary_queries, op::LatentAttention op);
  Value encoder_attention(Value qkv, Value angles, op::EncoderAttention op);
  Value gated_delta(Value projected, Value head_gates, op::GatedDelta op);

  Value route(Value logits, op::Route op);
  Value dispatch(Value routes, op::Dispatch op = {});
  Value grouped_linear(Value x, Value groups, std::vector<MatrixId> matrices);
  Value combine(Value copies, Value routes);

  Value gather_columns(Value own_columns, op::GatherColumns op);
  Value gather_embeddings(Value own_rows, op::GatherEmbeddings op);
  Value round_rows(Value x, InputQuantization rounding);
  Received send_to_experts(Value x, Value routes, Range own_experts);
  Value collect_from_experts(Value sums);

  Graph finish(std::vector<Value> results) &&;

 private:
  Value append(Op op, std::vector<Value> inputs, const ValueType& output);
  ValueType typed(const char* op, Value value, ValueType::Kind kind = ValueType::Kind::floats) const;

  Graph graph_;
};

}  // namespace moraine
