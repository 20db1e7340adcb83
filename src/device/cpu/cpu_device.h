#pragma once

#include "base/thread_pool.h"
#include "comm/ranks.h"
#include "device/cpu/kernels.h"
#include "graph/device.h"

namespace moraine {

class CpuDevice final : public Device {
 public:
  // The pool and the ranks outlive every program; the device need not. All ranks load in the same order.
  CpuDevice(ThreadPool& pool, const cpu::Kernels& kernels, bool profile = false, const Ranks* ranks = nullptr)
      : pool_(pool), kernels_(kernels), profile_(profile), ranks_(ranks) {}

  std::unique_ptr<Program> load(const Graph& graph, const Capacity& capacity) override;

 private:
  ThreadPool& pool_;
  const cpu::Kernels& kernels_;
  bool profile_;
  const Ranks* ranks_;
};

}  // namespace moraine
