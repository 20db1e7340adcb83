#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <optional>
#include <vector>

#include "device/device.h"
#include "graph/evaluation.h"

namespace moraine::testing {

using Table = std::vector<Row>;

// What graphs run on: a device, or without one the scalar definitions of their ops.
struct Target {
  Device* device = nullptr;
  Lowering lowering;
};

// After the passes that a device expects.
Graph lowered(Graph graph, const Lowering& lowering = {});

// Takes a graph of one result through steps.
class Runner {
 public:
  Runner(const Target& target, const Graph& graph, const Capacity& capacity, bool is_captured = false);

  Table run(const Step& step, std::span<const Binding> inputs = {});

  Program& program() { return *program_; }

 private:
  Graph graph_;
  std::optional<Evaluation> evaluation_;
  std::unique_ptr<Program> program_;
  std::unique_ptr<Plan> captured_;
};

float largest_magnitude(const Table& table);

// Names the first value that is not.
::testing::AssertionResult is_within(double tolerance, const Table& got, const Table& expected);

}  // namespace moraine::testing
