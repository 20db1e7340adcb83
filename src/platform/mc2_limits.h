#pragma once

#include <cstdint>
#include <optional>

#include "platform/dispatch_rule.h"
#include "platform/model_shape.h"
#include "platform/remarks.h"
#include "platform/step_shape.h"

// What the MC2 operators of A2 and A3 take, by the source and documents of CANN's moe_distribute_dispatch_v2.
// None of it was measured on a device.
namespace moraine {

// The capacity in tokens for each replica: a full decode step, or as much of one as the
// platform's operator takes. One that is `given` stands as it is. `rule.capacity` is not read.
int mc2_capacity(const DispatchRule& rule, const StepShape& shape, std::optional<int> given,
                 Remarks& remarks);

// Warns of each limit of the operator that the rule would break.
void check_mc2_limits(const DispatchRule& rule, const ModelShape& model, Remarks& remarks);

inline constexpr int kDefaultHcclBuffsizeMb = 200;

// The least HCCL_BUFFSIZE that holds MC2's window. Only A2 has a known formula.
std::optional<int64_t> hccl_buffsize_mb(const DispatchRule& rule, const ModelShape& model);

}  // namespace moraine
