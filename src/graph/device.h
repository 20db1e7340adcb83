#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "base/token.h"
#include "comm/traffic.h"
#include "graph/graph.h"
#include "platform/dispatch_method.h"

namespace moraine {

// Consecutive tokens of one sequence, within a step.
struct StepSequence {
  Range rows;
  std::span<const int> blocks;  // the cache blocks of the sequence, from position 0
  int state = -1;               // the slot of the recurrent state that it starts from, or -1 for zeros
};

// All that changes from one run of a graph to the next. The first three have an entry for each token.
struct Step {
  std::span<const Token> tokens;
  std::span<const int> positions;
  std::span<const int> slots;  // where in the cache: block * block_size + position % block_size
  std::span<const StepSequence> sequences;
  std::span<const int> output_rows;  // the tokens that Rows::outputs stands for
  std::span<const float> input;      // [tokens, width], for op::Input

  DispatchMethod dispatch_method = DispatchMethod::allgather;  // the same on all ranks

  // A device sets this as it goes: for each received row, how many of its copies are in use.
  std::span<const int> received_copies;

  // Each of these has an entry for each token, or is empty.
  std::span<const std::array<int, 3>> rope_positions;  // time, row and column; else all are `positions`
  std::span<const float* const> picture_rows;          // null for text, else a row of the encoder's result

  // The slot that gets the recurrent state after the token, or -1. Sequences start from what their slots held
  // before the step, and no two of them save into one slot.
  std::span<const int> state_saves;

  int rope_position(int token, int axis) const {
    return rope_positions.empty() ? positions[token] : rope_positions[token][axis];
  }
  const float* picture_row(int token) const { return picture_rows.empty() ? nullptr : picture_rows[token]; }
  int state_save(int token) const { return state_saves.empty() ? -1 : state_saves[token]; }

  const StepSequence& sequence_of(int token) const {
    return *std::ranges::partition_point(sequences, [token](const auto& s) { return s.rows.end <= token; });
  }

  int num_rows(Rows rows) const {
    if (rows == Rows::received) return static_cast<int>(received_copies.size());
    return static_cast<int>(rows == Rows::tokens ? tokens.size() : output_rows.size());
  }

  // The rows of a value that are in use for one token.
  Range copies_of(int token, const ValueType& type) const {
    const int count =
        type.rows == Rows::received ? std::min(type.copies, received_copies[token]) : type.copies;
    return Range{0, count} + token * type.copies;
  }
};

// The most that any step will ask for.
struct Capacity {
  int num_tokens = 0;
  int num_outputs = 0;
  int num_blocks = 0;
  int block_size = 0;
  Element cache_element = Element::f32;
  int num_groups = 1;  // that send tokens to this rank's experts
  int mc2_tokens = 0;  // of a group, in a step that MC2 dispatches
  int num_states = 0;  // slots for recurrent states

  int num_rows(Rows rows) const {
    if (rows == Rows::received) return num_groups * num_tokens;
    return rows == Rows::tokens ? num_tokens : num_outputs;
  }
};

// How many tokens each of a rank's experts has been given in one layer.
struct ExpertLoad {
  int layer = 0;
  int first_expert = 0;
  std::vector<int64_t> num_tokens;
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

  // A plan that replays as a whole and allocates nothing. On the CPU it gives the bits of the eager one.
  virtual std::unique_ptr<Plan> capture(int num_tokens) = 0;

  // Loads a graph that borrows matrices from this one's, with the same capacity, and a cache and an arena of
  // its own. This program outlives it.
  virtual std::unique_ptr<Program> load_beside(const Graph& graph) = 0;

  // Totals since it was loaded.
  virtual std::span<const ExpertLoad> expert_loads() const { return {}; }
  virtual Traffic dispatch_traffic() const { return {}; }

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
