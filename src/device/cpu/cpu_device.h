#pragma once

#include "base/thread_pool.h"
#include "device/cpu/kernels.h"
#include "graph/device.h"

namespace moraine {

class CpuDevice final : public Device {
 public:
  // The pool outlives every program; the device need not.
  CpuDevice(ThreadPool& pool, const cpu::Kernels& kernels, bool profile = false)
      : pool_(pool), kernels_(kernels), profile_(profile) {}

  std::unique_ptr<Program> load(const Graph& graph, const Capacity& capacity) override;

 private:
  ThreadPool& pool_;
  const cpu::Kernels& kernels_;
  bool profile_;
};

}  // namespace moraine
