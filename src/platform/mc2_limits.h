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
// platform's operator takes. One that is `given` stands as it is, unless that operator is to run.
// `rule.capacity` is not read.
int mc2_capacity(const DispatchRule& rule, const StepShape& shape, std::optional<int> given,
                 bool runs_operators, Remarks& remarks);

// Warns of each limit of the operator that the rule would break.
void check_mc2_limits(const DispatchRule& rule, const ModelShape& model, Remarks& remarks);

// Where the rule would break one, it gets the operator's other form, or else AllGather, which a graph can
// hold too.
void keep_mc2_limits(DispatchRule& rule, const ModelShape& model, Remarks& remarks);

inline constexpr int kDefaultHcclBuffsizeMb = 200;

// The least HCCL_BUFFSIZE that holds MC2's window, on A2 and A3.
std::optional<int64_t> hccl_buffsize_mb(const DispatchRule& rule, const ModelShape& model);

}  // namespace moraine
