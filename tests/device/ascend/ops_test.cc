#include "device/ascend/coverage.h"
#include "device/ascend/npus.h"
#include "device/ops/suite.h"
#include "device/table/devices.h"

namespace moraine::testing {
namespace {

Subject npu_in(const char* name, Element activations) {
  const auto open = [](const DeviceSettings& settings) {
    return is_310p() && settings.activations == Element::bf16 ? nullptr : ascend::open_npu(settings);
  };
  return {.name = name,
          .open = open,
          .lowering = find_device("ascend").lowering(false),
          .may_narrow = activations == Element::bf16,
          .activations = activations,
          .widens = [](const Matrix& matrix) { return is_310p() && ascend::is_ragged_on_310p(matrix); }};
}

INSTANTIATE_TEST_SUITE_P(Ascend, Ops,
                         ::testing::Values(npu_in("bf16", Element::bf16), npu_in("fp16", Element::f16)),
                         subject_name);

}  // namespace
}  // namespace moraine::testing
