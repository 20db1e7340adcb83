#include "api/params/truncation.h"

#include <algorithm>

#include "base/json.h"

namespace moraine {

Range Truncation::kept_of(int num_tokens) const {
  const int count = std::min(num_tokens, max_tokens.value_or(num_tokens));
  return keeps_start ? Range{0, count} : Range{num_tokens - count, num_tokens};
}

Truncation read_truncation(const Fields& request, int max_model_len, int num_answer_tokens,
                           const char* usual_side) {
  const std::string side = request.string("truncation_side").value_or(usual_side);
  if (side != "left" && side != "right") request.reject("truncation_side", R"("left" or "right")", side);
  std::optional<int> count = request.integer("truncate_prompt_tokens", -1, max_model_len);
  if (count == 0) request.reject("truncate_prompt_tokens", "would leave no prompt; send -1, or 1 or more");
  if (count == -1) count = std::max(max_model_len - num_answer_tokens, 1);
  return {count, side == "right"};
}

}  // namespace moraine
