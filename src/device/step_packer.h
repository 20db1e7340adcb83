#pragma once

#include <span>
#include <vector>

#include "device/step_view.h"
#include "graph/step.h"

namespace moraine {

// Lays the arrays of a step out in one run of bytes, so that an accelerator gets them in one copy.
class StepPacker {
 public:
  explicit StepPacker(const Capacity& capacity);

  // Returns how many bytes pack() will write. The arguments outlive that.
  int64_t take(const Step& step, const BoundInputs& inputs, std::span<const DrawRequest> draws);

  // Returns the view that holds once the `bytes` have been copied to `destination`.
  StepView pack(std::byte* bytes, const std::byte* destination) const;

 private:
  // `place` is given each array, and returns where the device will find it.
  template <typename Place>
  StepView lay_out(const Place& place) const;

  void find_overwritten_states();

  int recurrent_group_ = -1;
  std::vector<int> saver_of_state_;  // a token, by block

  const Step* step_ = nullptr;
  BoundInputs inputs_;
  std::span<const DrawRequest> draws_;
  std::vector<StepToken> tokens_;
  std::vector<StepSequence> sequences_;
};

}  // namespace moraine
