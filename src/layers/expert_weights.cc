#include "layers/expert_weights.h"

#include "checkpoint/float_forms.h"
#include "layers/mlp.h"

namespace moraine {
namespace {

// Keeps rows `first`, `first` + 2 and so on, of so many pairs.
template <typename T>
void keep_alternate_rows(std::vector<T>& rows, int first, size_t num_pairs) {
  const size_t size = rows.size() / (2 * num_pairs);
  for (size_t pair = first == 0 ? 1 : 0; pair < num_pairs; ++pair) {
    std::copy_n(rows.begin() + (2 * pair + first) * size, size, rows.begin() + pair * size);
  }
  rows.resize(num_pairs * size);
}

Matrix alternate_outputs(Matrix matrix, int first) {
  matrix.outputs /= 2;
  matrix.read = [read = std::move(matrix.read), first](Range range) {
    MatrixRows rows = read(range * 2);
    keep_alternate_rows(rows.values, first, range.size());
    for (std::vector<float>* column : {&rows.scales, &rows.offsets, &rows.bias}) {
      keep_alternate_rows(*column, first, range.size());
    }
    return rows;
  };
  return matrix;
}

// `biases` has a row for each expert.
Matrix with_bias(Matrix matrix, const Matrix& biases, int expert) {
  matrix.read = [read = std::move(matrix.read), biases, expert](Range range) {
    MatrixRows rows = read(range);
    const std::vector<float> bias =
        dequantize(biases.read({expert, expert + 1}), biases.format, biases.inputs);
    rows.bias.assign(bias.begin() + range.begin, bias.begin() + range.end);
    return rows;
  };
  return matrix;
}

// All experts in two tensors. The matrices get the `names` that they have in quantised checkpoints, which
// never stack them.
ExpertWeights read_stacked(const Scope& scope, std::string_view gate_up, std::string_view down,
                           MlpNames names, const ExpertShape& spec) {
  const int size = spec.intermediate_size;
  // Qwen3-VL and gpt-oss have inputs before outputs. Either tensor may be square, but never both.
  const auto is_transposed = [&](std::string_view tensor, MatrixShape shape) {
    return shape.outputs != shape.inputs &&
           scope.weights.has_shape(scope.name(tensor), {spec.num_experts, shape.inputs, shape.outputs});
  };
  const bool are_transposed =
      is_transposed(gate_up, {2 * size, spec.width}) || is_transposed(down, {spec.width, size});
  const auto entry = [&](std::string_view tensor, int index, MatrixShape shape) {
    if (are_transposed) std::swap(shape.outputs, shape.inputs);
    Matrix stored = scope.weights.stacked_matrix(scope.name(tensor), index, spec.num_experts, shape);
    if (are_transposed) {
      stored = stored.format.element == Element::fp8 ? transposed_blocks(stored) : transposed(stored);
    }
    if (!spec.has_biases) return stored;
    return with_bias(
        stored, scope.weights.bare_matrix(scope.name(tensor) + "_bias", {spec.num_experts, stored.outputs}),
        index);
  };
  ExpertWeights experts;
  for (int e = 0; e < spec.num_experts; ++e) {
    const auto named = [expert = scope / "experts" / e](std::string_view name, Matrix matrix) {
      matrix.name = expert.name(name);
      return matrix;
    };
    const Matrix both = entry(gate_up, e, {2 * size, spec.width});
    const auto half = [&](int index) {
      return spec.is_interleaved ? alternate_outputs(both, index)
                                 : slice_outputs(both, Range{index, index + 1} * size);
    };
    experts.gate_up.push_back({named(names.gate, half(0)), named(names.up, half(1))});
    experts.down.push_back({named(names.down, entry(down, e, {spec.width, size}))});
  }
  return experts;
}

ExpertWeights read_one_by_one(const Scope& scope, const ExpertShape& spec) {
  const MlpNames names = mlp_names(scope / "experts" / 0);
  const MatrixShape widening{spec.intermediate_size, spec.width, spec.has_biases};
  ExpertWeights experts;
  for (int e = 0; e < spec.num_experts; ++e) {
    const Scope expert = scope / "experts" / e;
    experts.gate_up.push_back({scope.weights.matrix(expert.name(names.gate), widening),
                               scope.weights.matrix(expert.name(names.up), widening)});
    experts.down.push_back({scope.weights.matrix(expert.name(names.down),
                                                 {spec.width, spec.intermediate_size, spec.has_biases})});
  }
  return experts;
}

}  // namespace

ExpertWeights read_experts(const Scope& scope, const ExpertShape& shape) {
  const auto has = [&](std::string_view tensor) { return scope.contains(tensor); };
  if (has("experts.gate_up_proj") || has("experts.down_proj") || has("experts.gate_up_proj_blocks") ||
      has("experts.down_proj_blocks")) {
    return read_stacked(scope, "experts.gate_up_proj", "experts.down_proj", kProjectionNames, shape);
  }
  if (has("input_linear.weight") || has("output_linear.weight")) {
    return read_stacked(scope, "input_linear.weight", "output_linear.weight", kNumberedNames, shape);
  }
  return read_one_by_one(scope, shape);
}

}  // namespace moraine
