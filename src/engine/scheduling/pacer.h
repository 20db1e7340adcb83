#pragma once

#include <algorithm>
#include <chrono>
#include <climits>

#include "platform/model_shape.h"

namespace moraine {

// Keeps decodes going beside a long prefill on a CPU, where a full step takes seconds, for under a tenth of
// the prefill's speed. Its chunks are as short as is efficient, and between them decodes get a small share of
// the time to themselves.
class Pacer {
 public:
  using Duration = std::chrono::steady_clock::duration;

  Pacer(const ModelShape& model, int max_num_batched_tokens)
      : efficient_rows_(std::max({kLeastRows, max_num_batched_tokens / 4,
                                  kRowsOfAnExpert * model.num_experts / std::max(model.top_k, 1)})) {}

  // How many rows of prompts the next step may have. It is contended if decodes run beside a long prompt.
  int next_prompt_rows(bool is_contended) {
    if (!is_contended) decode_credit_ = {};
    prompt_rows_ = !is_contended ? INT_MAX : decode_credit_.count() > 0 ? 0 : efficient_rows_;
    return prompt_rows_;
  }

  void record_step(Duration taken) {
    if (prompt_rows_ != INT_MAX) {
      decode_credit_ += prompt_rows_ > 0 ? taken / kPrefillTimePerDecodeTime : -taken;
    }
  }

 private:
  // With fewer rows, a matrix product is bound by reading its weights.
  static constexpr int kLeastRows = 128;
  static constexpr int kRowsOfAnExpert = 32;

  static constexpr int kPrefillTimePerDecodeTime = 32;

  int efficient_rows_;
  int prompt_rows_ = INT_MAX;
  Duration decode_credit_{};
};

}  // namespace moraine
