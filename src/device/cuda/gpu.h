#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/thread_pool.h"
#include "comm/ranks.h"
#include "device/cuda/draw_request.h"
#include "graph/device.h"

// All that the rest of the program sees of CUDA. It needs no toolkit.
namespace moraine::cuda {

struct GpuSettings {
  int index = 0;

  // Activations stay fp32 everywhere. Otherwise they are narrowed to 16 bits on their way into tensor cores.
  bool exact = false;

  bool profile = false;          // waits after every op, so no graph is replayed
  const Ranks* ranks = nullptr;  // which outlive the GPU, and all load in the same order
};

// It outlives its programs. A row's bits may depend on the size of its step, and so on the plan.
class Gpu : public Device {
 public:
  virtual std::string name() const = 0;

  // What programs may take, if this process is to stay within a share of the GPU's memory.
  virtual int64_t usable_bytes(double share) const = 0;

  // Throws an Error if the graph has something that no kernel can run. It reads no weight.
  virtual void require_kernels(const Graph& graph) const = 0;

  // What load() takes beyond weight_bytes(), the cache and the recurrent states.
  virtual int64_t working_bytes(const Graph& graph, const Capacity& capacity) const = 0;

  // Plan::run() in three parts, for a graph whose first result is logits, which stay on the GPU. start()
  // returns while the step runs. With `hidden_rows`, op::Input reads those of the last step's second result.
  virtual void start(Plan& plan, const Step& step, std::span<const int> hidden_rows,
                     std::span<const DrawRequest> draws) = 0;

  // A token for each draw, or -1 where the logits are not finite. Throws a RankFailure if the GPU is lost.
  virtual std::span<const Token> finish() = 0;

  // Only the rows that are asked for, which ascend, are valid.
  virtual ResultRows fetch_logits(std::span<const int> rows) = 0;
};

// Throws an Error, with the way out, if the build, the driver, the GPU or a library is missing. The pool
// reads weights.
std::unique_ptr<Gpu> open_gpu(const GpuSettings& settings, ThreadPool& pool);

}  // namespace moraine::cuda
