#include "graph/builder.h"

#include <algorithm>

#include "graph/ops/operands.h"

namespace moraine {

MatrixId GraphBuilder::add_matrix(Matrix matrix) {
  graph_.matrices.push_back(std::move(matrix));
  return static_cast<MatrixId>(graph_.matrices.size()) - 1;
}

MatrixId GraphBuilder::borrow_matrix(const GraphBuilder& lender, MatrixId id) {
  const MatrixId own = add_matrix(lender.matrix(id));
  graph_.borrowed[own] = id;
  return own;
}

CacheId GraphBuilder::add_cache(CacheSpec cache) {
  graph_.caches.push_back(std::move(cache));
  return last_cache();
}

StateId GraphBuilder::add_state(StateSpec state) {
  graph_.states.push_back(state);
  return static_cast<StateId>(graph_.states.size()) - 1;
}

InputId GraphBuilder::declare_input(const InputSpec& input) {
  auto found = std::ranges::find(graph_.inputs, input.name, &InputSpec::name);
  if (found == graph_.inputs.end()) found = graph_.inputs.insert(found, input);
  const Operands checks(graph_, input.name.c_str(), {});
  checks.expect_at_most("the number of inputs", std::ssize(graph_.inputs), kMaxInputs);
  checks.expect("the width of this input", input.width, found->width);
  if (input.element != found->element) checks.reject("this input is declared with two types");
  return static_cast<InputId>(found - graph_.inputs.begin());
}

std::vector<Value> GraphBuilder::append(Op op, std::vector<Value> inputs) {
  const Operands operands(graph_, traits_of(op).name, inputs);
  std::vector<Value> outputs;
  for (const ValueType& type : std::visit([&](const auto& held) { return held.infer(operands); }, op)) {
    outputs.push_back(graph_.add_value(type));
  }
  graph_.nodes.push_back({std::move(op), std::move(inputs), outputs});
  return outputs;
}

const Norm& GraphBuilder::norm_that_made(Value normed) const {
  const auto makes_it = [normed](const Node& node) { return node.outputs[0] == normed; };
  return std::get<op::AddNorm>(std::find_if(graph_.nodes.rbegin(), graph_.nodes.rend(), makes_it)->op).norm;
}

Graph GraphBuilder::finish(std::vector<Result> results) && {
  for (const Result& result : results) Operands(graph_, result.name.c_str(), {&result.value, 1}).floats(0);
  graph_.results = std::move(results);
  return std::move(graph_);
}

}  // namespace moraine
