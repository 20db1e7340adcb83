#pragma once

#include <map>
#include <optional>
#include <span>
#include <utility>

#include "base/thread_pool.h"
#include "device/ascend/arithmetic.h"
#include "graph/graph.h"

namespace moraine::ascend {

// Matrices of one shape and format, as [matrices, outputs, inputs]. The vectors are [matrices, outputs].
struct MatrixStack {
  View values;
  std::optional<View> bias;
  View one;  // the number, in fp32

  // Of int8 matrices.
  InputQuantization input;
  View scales;
  std::optional<View> sum_bias;
  std::optional<View> input_multipliers;
  std::optional<View> rotation;

  // Of fixed quantisation: for each matrix the reciprocal of its scale, and then its offset. A lone matrix
  // has each of them for every input, as vllm-ascend passes them.
  View input_factors;
};

// A graph's weights on the NPU, in the forms that stages ask for.
class WeightStore {
 public:
  // `type` is that of the activations.
  WeightStore(const Context& context, ThreadPool& pool, const Graph& graph, aclDataType type,
              const WeightStore* lender);

  // What the matrices stand for, in this type, whatever they are stored as.
  const MatrixStack& floats(std::span<const MatrixId> ids, aclDataType type);

  // In int8, if they are that.
  const MatrixStack& for_linear(MatrixId id) { return as_run({&id, 1}, false); }
  const MatrixStack& for_experts(std::span<const MatrixId> ids) { return as_run(ids, true); }

  NormWeights norm(const Norm& norm);
  View constant(std::span<const float> values, aclDataType type, Shape shape);

  template <typename T>
  View integers(const std::vector<T>& values, aclDataType type, Shape shape) {
    View view = memory_.push(type, std::move(shape));
    upload(std::as_bytes(std::span(values)), view.data);
    return view;
  }

 private:
  const MatrixStack& as_run(std::span<const MatrixId> ids, bool are_experts);
  const MatrixStack* find(MatrixId first, aclDataType type) const;

  // `convert` makes the values of some rows what the NPU is to hold. Returns all else that the rows have.
  MatrixRows read(std::span<const MatrixId> ids, const View& values,
                  const std::function<void(const Matrix&, MatrixRows&)>& convert);

  View scales_for(const std::vector<float>& scales, const MatrixStack& stack, bool are_experts);
  void add_input_constants(std::span<const MatrixId> ids, MatrixStack& stack, bool are_experts);

  const Context& context_;
  ThreadPool& pool_;
  const Graph& graph_;
  aclDataType type_;
  const WeightStore* lender_;
  Stack memory_;                // of vectors
  std::vector<Memory> values_;  // of matrices
  std::map<std::pair<MatrixId, aclDataType>, MatrixStack> stacks_;
  View one_;
  std::optional<View> rotation_;
};

}  // namespace moraine::ascend
