#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "base/token.h"
#include "graph/graph.h"

namespace moraine {

// Consecutive tokens of one sequence, within a step.
struct StepSequence {
  Range rows;
  std::span<const int> blocks;  // the cache blocks of the sequence, from position 0
};

// All that changes from one run of a graph to the next. The first three have an entry for each token.
struct Step {
  std::span<const Token> tokens;
  std::span<const int> positions;
  std::span<const int> slots;  // where in the cache: block * block_size + position % block_size
  std::span<const StepSequence> sequences;
  std::span<const int> output_rows;  // the tokens that Rows::outputs stands for
  std::span<const float> input;      // [tokens, width], for op::Input

  int num_rows(Rows rows) const {
    return static_cast<int>(rows == Rows::tokens ? tokens.size() : output_rows.size());
  }
};

// The most that any step will ask for.
struct Capacity {
  int num_tokens = 0;
  int num_outputs = 0;
  int num_blocks = 0;
  int block_size = 0;
  Element cache_element = Element::f32;
};

// Floats on the host, valid until the program's next run.
struct ResultRows {
  const float* data = nullptr;
  int64_t stride = 0;
  int width = 0;

  std::span<const float> operator[](int row) const {
    return {data + row * stride, static_cast<size_t>(width)};
  }
};

// A graph compiled for steps of up to some size.
class Plan {
 public:
  virtual ~Plan() = default;

  // Returns the graph's results.
  virtual std::span<const ResultRows> run(const Step& step) = 0;
};

// A graph with its weights and its cache on a device. Its plans share one arena: run one at a time.
class Program {
 public:
  virtual ~Program() = default;

  // Launches the ops one by one, for any step within the capacity.
  virtual Plan& eager() = 0;

  // A plan that replays as a whole and allocates nothing. It gives the bits of the eager one.
  virtual std::unique_ptr<Plan> capture(int num_tokens) = 0;

  // Totals by op, on a device that was asked to keep them.
  virtual std::map<std::string, double> op_seconds() const { return {}; }
};

class Device {
 public:
  virtual ~Device() = default;

  // Reads the weights. The graph has been through quantize_inputs(), and outlives the program.
  virtual std::unique_ptr<Program> load(const Graph& graph, const Capacity& capacity) = 0;
};

}  // namespace moraine
