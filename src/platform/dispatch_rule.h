#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "platform/dispatch_method.h"
#include "platform/layout.h"
#include "platform/platform.h"

namespace moraine {

struct DispatchChoice {
  DispatchMethod method = DispatchMethod::allgather;
  std::string_view reason;  // a literal
};

// All that the choice of a dispatcher depends on, but for the step's token count.
struct DispatchRule {
  Platform platform = Platform::cpu;
  Layout layout;
  int capacity = 0;  // of MC2, in tokens for each replica
  int top_k = 0;
  bool spans_nodes = false;
  std::optional<DispatchMethod> forced;
  std::optional<DispatchChoice> in_place_of_mc2;  // where its operator does not take the deployment
};

// `max_tokens` is the largest token count of any replica in the step, so that all ranks choose alike.
DispatchChoice choose_dispatch(const DispatchRule& rule, int max_tokens);

// "mc2-hierarchical up to 96 tokens, then allgather"
std::string describe(const DispatchRule& rule);

inline bool is_mc2(DispatchMethod method) {
  return method == DispatchMethod::mc2 || method == DispatchMethod::mc2_hierarchical;
}

}  // namespace moraine
