#include "base/vectors.h"
#include "checkpoint/rotation.h"
#include "device/ascend/coverage.h"
#include "device/ascend/npus.h"
#include "device/ops/suite.h"
#include "device/table/devices.h"

namespace moraine::testing {
namespace {

// 310P multiplies such a layer by inputs that it neither rotates nor rounds.
Matrix widened_if_ragged(const Matrix& matrix) {
  if (!is_310p() || !ascend::is_ragged_on_310p(matrix)) return matrix;
  Matrix wide = matrix;
  wide.format = {Element::f32};
  wide.read = [matrix](Range outputs) {
    const MatrixRows rows = matrix.read(outputs);
    std::vector<float> weights = dequantize(rows, matrix.format, matrix.inputs);
    for (size_t first = 0; matrix.format.input.rotate && first < weights.size(); first += matrix.inputs) {
      rotate_blocks(std::span(weights).subspan(first, matrix.inputs));
    }
    return MatrixRows{.values = to_bytes(weights), .bias = rows.bias};
  };
  return wide;
}

Subject npu_in(const char* name, Element activations) {
  const auto open = [](const DeviceSettings& settings) {
    return is_310p() && settings.activations == Element::bf16 ? nullptr : ascend::open_npu(settings);
  };
  return {.name = name,
          .open = open,
          .lowering = find_device("ascend").lowering(false),
          .may_narrow = activations == Element::bf16,
          .activations = activations,
          .as_multiplied = widened_if_ragged};
}

INSTANTIATE_TEST_SUITE_P(Ascend, Ops,
                         ::testing::Values(npu_in("bf16", Element::bf16), npu_in("fp16", Element::f16)),
                         subject_name);

}  // namespace
}  // namespace moraine::testing
