#include "device/ops/runner.h"

#include <cmath>

namespace moraine::testing {

Graph lowered(Graph graph, const Lowering& lowering) {
  lower(graph, lowering);
  quantize_inputs(graph);
  return graph;
}

Runner::Runner(const Target& target, const Graph& graph, const Capacity& capacity, bool is_captured)
    : graph_(lowered(graph, target.lowering)) {
  if (target.device == nullptr) {
    evaluation_.emplace(graph_, capacity);
    return;
  }
  program_ = target.device->load(graph_, capacity, nullptr);
  if (is_captured) captured_ = program_->capture(capacity.num_tokens);
}

Table Runner::run(const Step& step, std::span<const Binding> inputs) {
  if (evaluation_) return evaluation_->run(step, inputs)[0];
  Plan& plan = captured_ ? *captured_ : program_->eager();
  plan.run(step, inputs);
  const std::string& name = graph_.results[0].name;
  const ResultRows rows = plan.fetch_all(name);
  Table table(plan.result(name).num_rows);
  for (int row = 0; row < std::ssize(table); ++row) table[row].assign(rows[row].begin(), rows[row].end());
  return table;
}

float largest_magnitude(const Table& table) {
  float largest = 0;
  for (const Row& row : table) {
    for (const float value : row) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

::testing::AssertionResult is_within(double tolerance, const Table& got, const Table& expected) {
  if (!std::ranges::equal(got, expected, {}, &Row::size, &Row::size)) {
    return ::testing::AssertionFailure() << "the shapes differ";
  }
  for (size_t row = 0; row < got.size(); ++row) {
    for (size_t i = 0; i < got[row].size(); ++i) {
      if (std::abs(double{got[row][i]} - expected[row][i]) <= tolerance) continue;
      return ::testing::AssertionFailure() << "row " << row << ", column " << i << " is " << got[row][i]
                                           << " for " << expected[row][i] << ", give or take " << tolerance;
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace moraine::testing
