#pragma once

#include <span>
#include <vector>

#include "device/cuda/context.h"
#include "graph/device.h"

namespace moraine::cuda {

// What a step brings besides a Step.
struct StepExtras {
  const float* hidden_states = nullptr;  // on the GPU, in place of Step::input
  std::span<const int> hidden_rows;      // in those, for each token
  std::span<const DrawRequest> draws;
};

// Takes steps to the GPU. Kernels find the arrays through the view, so those may move as they grow, and no
// captured graph notices.
class StepBuffer {
 public:
  StepBuffer(const Context& context, const Graph& graph, const Capacity& capacity);

  // The most that Step::input may come to take.
  static int64_t input_bytes(const Graph& graph, const Capacity& capacity);

  const StepView* view() const { return view_.data<StepView>(); }
  const DrawRequest* draws() const { return draws_; }

  // The step before has ended.
  void upload(const Step& step, const StepExtras& extras);

 private:
  void describe_sequences(const Step& step);
  void describe_tokens(const Step& step, const StepExtras& extras);
  void reserve(int64_t bytes);

  const Context& context_;
  int picture_width_ = 0;
  Memory view_;
  Memory arrays_;
  Memory staged_;  // the view, then the arrays
  const DrawRequest* draws_ = nullptr;

  // Of the step, kept for their memory.
  std::vector<StepToken> tokens_;
  std::vector<StepRun> sequences_;
  std::vector<int> blocks_;
  std::vector<float> pictures_;
  std::vector<int> saver_of_state_;  // by slot
};

}  // namespace moraine::cuda
