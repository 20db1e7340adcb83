#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "engine/sampler.h"
#include "engine/scheduler.h"

namespace moraine {

// Samples all the rows of a step on the pool, and moves their sequences on.
class StepSampler {
 public:
  struct Delivery {
    Sequence* sequence;
    Output output;
  };

  StepSampler(ThreadPool& pool, const cpu::Kernels& kernels, int max_model_len)
      : pool_(pool), samplers_(pool.size(), Sampler(kernels)), max_model_len_(max_model_len) {}

  // One for each sequence that has something to report.
  std::vector<Delivery> sample(std::span<const Chunk> chunks, const ResultRows& logits);

 private:
  struct Row {
    const Sequence* sequence;
    int position;

    std::optional<Token> drawn;
    std::optional<PositionLogprobs> logprobs;
    std::string error;
  };

  static void sample_row(Row& row, std::span<const float> logits, Sampler& sampler);
  std::optional<Output> advance(Sequence& sequence, std::span<Row> rows) const;
  std::optional<FinishReason> finish_reason(const Sequence& sequence) const;

  ThreadPool& pool_;
  std::vector<Sampler> samplers_;
  int max_model_len_;
  std::vector<Row> rows_;
};

}  // namespace moraine
