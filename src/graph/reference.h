#pragma once

#include "graph/device.h"

namespace moraine {

// What every op means, in plain scalar code that sums in double. Slow; the oracle for every kernel.
class ReferenceDevice final : public Device {
 public:
  std::unique_ptr<Program> load(const Graph& graph, const Capacity& capacity) override;
};

}  // namespace moraine
