#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/thread_pool.h"
#include "comm/ranks.h"
#include "engine/ranks/orders.h"

namespace moraine {

// What a rank computes on: all that a Worker does in one way on a CPU and in another on a GPU.
class Processor {
 public:
  struct Setting {
    const EngineOptions& options;
    ThreadPool& pool;
    const Ranks* ranks;  // null if there is no other
    int local_index;     // among the ranks of this machine
    int num_local_ranks;
  };

  virtual ~Processor() = default;

  virtual std::string name() const = 0;
  virtual CacheRoom room_for(const Model& model) const = 0;
  virtual void load(const std::function<void(Device&)>& load_programs) = 0;

  // A GPU runs the step between these two, and a CPU within the first. Some of the questions' tokens may be
  // drawn on the way; the rest of each answer is left to the caller.
  virtual void start(Plan& plan, Step step, std::span<const int> hidden_rows,
                     std::span<const Question> questions) = 0;
  virtual void finish(std::span<Answer> answers) = 0;

  // Of the last step. Only the rows that are asked for, which ascend, are valid.
  virtual ResultRows logits(std::span<const int> rows) = 0;
};

// What the setting refers to outlives them.
std::unique_ptr<Processor> make_cpu_processor(const Processor::Setting& setting);
std::unique_ptr<Processor> make_gpu_processor(const Processor::Setting& setting);

}  // namespace moraine
