#pragma once

#include <span>

#include "device/cuda/context.h"
#include "device/step_packer.h"

namespace moraine::cuda {

// Takes steps to the GPU.
class StepBuffer {
 public:
  StepBuffer(const Context& context, const Capacity& capacity);

  // The most that the inputs which every token has may come to take.
  static int64_t input_bytes(const Graph& graph, const Capacity& capacity);

  // Both are on the GPU.
  const StepView* view() const { return view_.data<StepView>(); }
  const DrawRequest* draws() const { return staged_.data<StepView>()->draws; }

  // The step before has ended.
  void upload(const Step& step, const BoundInputs& inputs, std::span<const DrawRequest> draws);

 private:
  void reserve(int64_t bytes);

  const Context& context_;
  StepPacker packer_;
  Memory view_;
  Memory arrays_;
  Memory staged_;  // the view, then the arrays
};

}  // namespace moraine::cuda
