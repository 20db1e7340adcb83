#pragma once

#include <functional>

#include "device/cpu/stage.h"

namespace moraine::cpu {

// Computes one row of an op's output. `scratch` has two floats for each column of the graph's widest value.
using RowOp = std::function<void(const RunningStep& step, int row, float* scratch)>;

// Binds a node's op to its buffers and weights.
class RowOpBinder {
 public:
  RowOpBinder(const Node& node, const StageContext& context)
      : node_(node), context_(context), kernels_(&context.kernels), y_(context[node.outputs[0]]) {}

  // lookups.cc
  RowOp operator()(const op::Input& op) const;
  RowOp operator()(const op::Embed& op) const;
  RowOp operator()(const op::TokenId& op) const;
  RowOp operator()(const op::LoraId& op) const;
  RowOp operator()(const op::NgramEmbed& op) const;
  RowOp operator()(const op::AddGridEmbedding& op) const;
  RowOp operator()(const op::MergeInput& op) const;

  // pooling.cc
  RowOp operator()(const op::EmbedPosition& op) const;
  RowOp operator()(const op::EmbedInput& op) const;
  RowOp operator()(const op::PoolSequence& op) const;

  // columns.cc
  RowOp operator()(const op::Cast& op) const;
  RowOp operator()(const op::Scale& op) const;
  RowOp operator()(const op::ScaleColumns& op) const;
  RowOp operator()(const op::Add& op) const;
  RowOp operator()(const op::AddNorm& op) const;
  RowOp operator()(const op::GroupNorm& op) const;
  RowOp operator()(const op::Concat& op) const;
  RowOp operator()(const op::PickColumns& op) const;
  RowOp operator()(const op::SelectOutputs& op) const;
  RowOp operator()(const op::MergeRows& op) const;

  // rounding.cc
  RowOp operator()(const op::RoundRows& op) const;
  RowOp operator()(const op::Quantize& op) const;

  // activations.cc
  RowOp operator()(const op::SiluMul& op) const;
  RowOp operator()(const op::SigmoidMul& op) const;
  RowOp operator()(const op::Gelu& op) const;
  RowOp operator()(const op::GatedActivation& op) const;
  RowOp operator()(const op::Squash& op) const;

  // streams.cc
  RowOp operator()(const op::MixStreams& op) const;
  RowOp operator()(const op::MatchStreams& op) const;
  RowOp operator()(const op::StreamWeights& op) const;

  // rope.cc
  RowOp operator()(const op::RopeAngles& op) const;
  RowOp operator()(const op::Rotate& op) const;
  RowOp operator()(const op::RopeCache& op) const;
  RowOp operator()(const op::LatentCache& op) const;

  // cached_rows.cc
  RowOp operator()(const op::CacheRows& op) const;
  RowOp operator()(const op::RecentRows& op) const;
  RowOp operator()(const op::PoolRows& op) const;

  // experts.cc
  RowOp operator()(const op::Route& op) const;
  RowOp operator()(const op::Combine& op) const;

 private:
  Buffer input(int index) const { return context_[node_.inputs[index]]; }

  const Node& node_;
  const StageContext& context_;
  const Kernels* kernels_;
  Buffer y_;
};

}  // namespace moraine::cpu
