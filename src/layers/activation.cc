#include "layers/activation.h"

namespace moraine {

std::optional<Value> activate(GraphBuilder& graph, Value x, std::string_view name) {
  using Function = op::Squash::Function;
  if (name == "identity") return x;
  if (name == "gelu" || name == "gelu_python") return graph.apply(op::Gelu{}, x);
  if (name == "gelu_new" || name == "gelu_fast" || name == "gelu_pytorch_tanh") {
    return graph.apply(op::Gelu{.by_tanh = true}, x);
  }
  if (name == "silu" || name == "swish") return graph.apply(op::SigmoidMul{}, x, x);
  if (name == "relu") return graph.apply(op::Squash{Function::relu}, x);
  if (name == "sigmoid") return graph.apply(op::Squash{Function::sigmoid}, x);
  if (name == "tanh") return graph.apply(op::Squash{Function::tanh}, x);
  return std::nullopt;
}

}  // namespace moraine
