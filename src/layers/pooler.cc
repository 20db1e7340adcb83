#include "layers/pooler.h"

#include <cmath>
#include <vector>

#include "layers/activation.h"
#include "layers/linear.h"
#include "layers/norm.h"

namespace moraine {
namespace {

// A module has a file of its own, which no quantisation scheme of the model's describes.
Value module_linear(const Scope& layer, Value x, int outputs, bool has_bias) {
  const Matrix stored = layer.weights.filters(layer.prefix, outputs, {layer.graph.width(x)}, has_bias);
  return linear(layer.graph, x, add_matrices(layer.graph, layer.recipe({stored}, MatrixRole::pooler)));
}

Value dense_module(const Scope& scope, Value x, const PoolerModule& module) {
  GraphBuilder& graph = scope.graph;
  const Value y =
      activate(graph, module_linear(scope / "linear", x, module.outputs, module.has_bias), module.activation)
          .value();
  if (!module.has_residual) return y;
  return graph.apply(
      op::Add{}, y,
      graph.width(x) == module.outputs ? x : module_linear(scope / "residual", x, module.outputs, false));
}

Value of_length_one(GraphBuilder& graph, Value x) {
  constexpr float kEpsilon = 1e-24F;
  const int width = graph.width(x);
  return graph.scale(graph.apply(op::AddNorm{norm_without_gain(width, kEpsilon / width)}, x),
                     1 / std::sqrt(width));
}

Value classifier_linear(const Scope& layer, Value x, int outputs) {
  const Matrix stored =
      layer.weights.matrix(layer.prefix, {outputs, layer.graph.width(x), /*has_bias=*/true});
  return linear(layer.graph, x, add_matrices(layer.graph, layer.recipe({stored}, MatrixRole::pooler)));
}

}  // namespace

Value pool(GraphBuilder& graph, Value hidden, std::span<const PoolingMode> modes) {
  std::vector<Value> parts;
  for (const PoolingMode mode : modes) parts.push_back(graph.apply(op::PoolSequence{mode}, hidden));
  return graph.concat(parts);
}

Value pooler_module(const Scope& root, Value x, const PoolerModule& module) {
  if (module.kind == PoolerModule::Kind::normalize) return of_length_one(root.graph, x);
  if (module.kind == PoolerModule::Kind::dense) return dense_module(root / module.folder, x, module);
  return norm(root / module.folder / "norm", x, {1e-5F, NormSpec::Kind::layer});
}

Value tanh_classifier(const Scope& dense, const Scope& labels, Value x, int num_labels) {
  const Value features = classifier_linear(dense, x, dense.graph.width(x));
  return classifier_linear(labels, dense.graph.apply(op::Squash{op::Squash::Function::tanh}, features),
                           num_labels);
}

}  // namespace moraine
