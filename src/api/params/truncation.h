#pragma once

#include <optional>

#include "api/fields.h"
#include "base/numbers.h"

namespace moraine {

// vLLM's "truncate_prompt_tokens" and "truncation_side".
struct Truncation {
  std::optional<int> max_tokens;
  bool keeps_start = false;

  Range kept_of(int num_tokens) const;
};

// -1 keeps what leaves room for `num_answer_tokens`.
Truncation read_truncation(const Fields& request, int max_model_len, int num_answer_tokens,
                           const char* usual_side = "left");

}  // namespace moraine
