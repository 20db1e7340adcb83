#pragma once

#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace moraine {

// Appends ops to a graph. Each checks the types of its inputs here, once.
class GraphBuilder {
 public:
  explicit GraphBuilder(Graph graph = {}) : graph_(std::move(graph)) {}

  MatrixId add_matrix(Matrix matrix);
  MatrixId borrow_matrix(const GraphBuilder& lender, MatrixId id);
  CacheId add_cache(CacheSpec cache);
  StateId add_state(StateSpec state);

  // Ops that declare the same name read the same input.
  InputId declare_input(const InputSpec& input);

  // Returns the op's outputs, or its first.
  std::vector<Value> append(Op op, std::vector<Value> inputs);
  Value apply(Op op, std::same_as<Value> auto... inputs) { return append(std::move(op), {inputs...})[0]; }

  Value input(std::string name, int width) {
    return apply(op::Input{declare_input({std::move(name), width})});
  }

  // These add no op where it would change nothing.
  Value scale(Value x, float factor) { return factor == 1 ? x : apply(op::Scale{factor}, x); }
  Value cast(Value x, DType element) {
    return graph_.type(x).element == element ? x : apply(op::Cast{element}, x);
  }
  Value concat(std::vector<Value> parts) {
    return parts.size() == 1 ? parts[0] : append(op::Concat{}, std::move(parts))[0];
  }
  Value pick(Value x, std::vector<Range> columns) {
    const bool is_all = columns == std::vector<Range>{{0, width(x)}};
    return is_all ? x : apply(op::PickColumns{std::move(columns)}, x);
  }

  // What has been built so far.
  Graph& graph() { return graph_; }
  const Matrix& matrix(MatrixId id) const { return graph_.matrices[id]; }
  int width(Value value) const { return graph_.type(value).width; }
  CacheId last_cache() const { return static_cast<CacheId>(graph_.caches.size()) - 1; }
  const Norm& norm_that_made(Value normed) const;

  Graph finish(std::vector<Result> results) &&;

 private:
  Graph graph_;
};

}  // namespace moraine
