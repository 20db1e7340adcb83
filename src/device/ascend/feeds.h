#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "device/ascend/queue.h"
#include "graph/step.h"

namespace moraine::ascend {

// The step that is being launched.
struct RunningStep {
  const Step* step = nullptr;
  BoundInputs inputs;

  // The rows that operators are given. Those beyond the step's own are padding.
  int num_tokens = 0;
  int num_outputs = 0;

  int padded(Rows rows) const { return rows == Rows::tokens ? num_tokens : num_outputs; }
  int live(Rows rows) const { return rows == Rows::tokens ? step->num_tokens() : step->num_outputs(); }
};

// A row for each token or output of a step, at an address that never changes.
class StepRows {
 public:
  StepRows() = default;
  StepRows(View all, Rows rows, const RunningStep& running)
      : all_(std::move(all)), rows_(rows), running_(&running) {}

  View operator*() const { return all_[{0, running_->padded(rows_)}]; }
  View live() const { return all_[{0, running_->live(rows_)}]; }

 private:
  View all_;
  Rows rows_ = Rows::tokens;
  const RunningStep* running_ = nullptr;
};

// What the host works out for each step and sends ahead of it: ids, slots, rotary tables, a graph's inputs.
// Padding gets zeros.
class Feeds {
 public:
  // `values` are zeros at first.
  template <typename T>
  using Fill = std::function<void(int row, std::span<T> values)>;

  Feeds(Queue& queue, const Graph& graph, const Capacity& capacity, const RunningStep& running,
        aclDataType type);

  StepRows indices(Rows rows, int width, Fill<int> fill);
  StepRows floats(int width, Fill<float> fill);

  // A token without a row has zeros.
  StepRows input(InputId id);

  // The NPU must be done with the step before.
  void send();

  // For one step, and for work outside graphs.
  View send_now(std::span<const int> values, Shape shape);

 private:
  using Sender = std::function<void(const View& rows)>;

  StepRows add(aclDataType type, Rows rows, int width, Sender sender);
  void send_floats(const View& rows, const Fill<float>& fill);
  void send_input(InputId id, const View& rows);

  Queue& queue_;
  const Graph& graph_;
  const Capacity& capacity_;
  const RunningStep& running_;
  aclDataType type_;
  Stack lasting_;
  Stack passing_;
  Stack pinned_;
  std::vector<std::pair<StepRows, Sender>> feeds_;
  std::map<InputId, StepRows> inputs_;
};

}  // namespace moraine::ascend
