#include "platform/dispatch_rule.h"

#include <fmt/core.h>

namespace moraine {
namespace {

using enum DispatchMethod;

constexpr int kA2MinRanksForMc2 = 16;

constexpr DispatchChoice kWithinCapacity = {mc2, "the batch fits the MC2 capacity"};
constexpr DispatchChoice kAboveCapacity = {all2allv, "the batch is above the MC2 capacity"};

DispatchChoice choose_as_forced(DispatchMethod method, bool fits) {
  if (is_mc2(method) && !fits) return kAboveCapacity;
  return {method, "--moe-dispatcher asks for it"};
}

DispatchChoice choose_on_cpu_or_cuda(const DispatchRule& rule, bool fits) {
  if (rule.layout.data == 1) return {allgather, "with one replica, every rank has every token"};
  if (!fits) return kAboveCapacity;
  if (rule.spans_nodes) {
    return {mc2_hierarchical, "the batch fits the MC2 capacity, and the ranks span nodes"};
  }
  return kWithinCapacity;
}

DispatchChoice choose_on_a2(const DispatchRule& rule, bool fits) {
  if (rule.layout.num_ranks() < kA2MinRanksForMc2) {
    return {allgather, "A2 uses MC2 only from 16 expert ranks"};
  }
  if (!fits) return {allgather, kAboveCapacity.reason};
  return {mc2_hierarchical, "the batch fits the MC2 capacity, and A2 has 16 expert ranks or more"};
}

DispatchChoice choose_on_a5(const DispatchRule& rule, bool fits) {
  if (fits) return kWithinCapacity;
  if (rule.layout.num_ranks() > rule.top_k) return kAboveCapacity;
  return {allgather, "the batch is above the MC2 capacity, and there are no more ranks than experts a token"};
}

}  // namespace

DispatchChoice choose_dispatch(const DispatchRule& rule, int max_tokens) {
  if (!rule.layout.expert_parallel) return {allgather, "expert parallelism is off"};
  if (rule.layout.num_ranks() == 1) return {allgather, "one rank has every expert"};
  const bool fits = max_tokens <= rule.capacity;
  if (fits && rule.in_place_of_mc2) return *rule.in_place_of_mc2;
  if (rule.forced) return choose_as_forced(*rule.forced, fits);
  switch (rule.platform) {
    case Platform::a2: return choose_on_a2(rule, fits);
    case Platform::a3: return fits ? kWithinCapacity : kAboveCapacity;
    case Platform::a5: return choose_on_a5(rule, fits);
    case Platform::ascend_310p: return {allgather, "310P uses no other dispatcher"};
    case Platform::cpu:
    case Platform::cuda: break;
  }
  return choose_on_cpu_or_cuda(rule, fits);
}

std::string describe(const DispatchRule& rule) {
  const DispatchChoice within = choose_dispatch(rule, rule.capacity);
  const DispatchChoice above = choose_dispatch(rule, rule.capacity + 1);
  if (within.method == above.method) return fmt::format("{} ({})", name_of(within.method), within.reason);
  return fmt::format("{} up to {} tokens, then {}", name_of(within.method), rule.capacity,
                     name_of(above.method));
}

}  // namespace moraine
