#include "device/cpu/stage.h"
#include "graph/unwanted_columns.h"

namespace moraine::cpu {
namespace {

int encoder_head_dim(const Node& node, const Graph& graph) {
  const int given = std::get<op::EncoderAttention>(node.op).head_dim;
  return given > 0 ? given : graph.type(node.inputs[1]).width;
}

// A task is a tile of one sequence's queries, for one head.
class EncoderAttentionStage final : public Stage {
 public:
  EncoderAttentionStage(const Node& node, const StageContext& context)
      : scale_(std::get<op::EncoderAttention>(node.op).scale),
        head_dim_(encoder_head_dim(node, context.graph)),
        serves_outputs_alone_(only_outputs_are_read(context.graph, node.outputs[0])),
        kernels_(context.kernels),
        qkv_(context[node.inputs[0]]),
        angles_(node.inputs.size() > 1 ? context[node.inputs[1]] : Buffer()),
        outputs_(context[node.outputs[0]]) {
    tiles_.reserve(context.num_tokens);
  }

  int prepare(RunningStep& step) override {
    tiles_.clear();
    if (serves_outputs_alone_) {
      for (const int row : step.output_rows) tiles_.push_back({row, row + 1});
    } else {
      for (const Range sequence : step.sequences) {
        for (int row = sequence.begin; row < sequence.end; row += EncoderTile::kMaxQueries) {
          tiles_.push_back({row, std::min(row + EncoderTile::kMaxQueries, sequence.end)});
        }
      }
    }
    return static_cast<int>(tiles_.size()) * (outputs_.type.width / head_dim_);
  }

  void run(const RunningStep& step, int task, float* scratch) const override {
    const Range rows = tiles_[task % tiles_.size()];
    const int column = task / tiles_.size() * head_dim_;
    const auto third = [&](int index) {
      return Strided<const float>{qkv_.row(0) + index * outputs_.type.width + column, qkv_.float_stride()};
    };
    kernels_.attend_encoder({.head_dim = head_dim_,
                             .scale = scale_,
                             .query_rows = rows,
                             .key_rows = step.sequence_of(rows.begin),
                             .queries = third(0),
                             .keys = third(1),
                             .values = third(2),
                             .angles = angles_.floats(),
                             .outputs = {outputs_.row(0) + column, outputs_.float_stride()},
                             .scratch = scratch});
  }

 private:
  float scale_;
  int head_dim_;
  bool serves_outputs_alone_;  // as in the last layer of a model that pools its first token
  const Kernels& kernels_;
  Buffer qkv_;
  Buffer angles_;
  Buffer outputs_;
  std::vector<Range> tiles_;  // the rows of each in this step
};

}  // namespace

StagePtr make_stage(const op::EncoderAttention& /*op*/, const Node& node, const StageContext& context) {
  return std::make_unique<EncoderAttentionStage>(node, context);
}

int64_t scratch_floats(const op::EncoderAttention& /*op*/, const Node& node, const Graph& graph) {
  return EncoderTile::scratch_floats(encoder_head_dim(node, graph));
}

}  // namespace moraine::cpu
