#include <cmath>

#include "device/ascend/simulator/operators/call.h"

namespace moraine::simulator {
namespace {

using Rounding = float (*)(float);

Rounding rounding_of(const std::string& mode) {
  if (mode == "ceil") return [](float value) { return std::ceil(value); };
  if (mode == "floor") return [](float value) { return std::floor(value); };
  if (mode == "trunc") return [](float value) { return std::trunc(value); };
  REQUIRE(mode == "round", "roundMode must be round, ceil, trunc or floor");
  return round_to_int8;
}

}  // namespace

OPERATOR(DynamicQuant, TensorArg x_arg, TensorArg smooth_arg, TensorArg y_arg, TensorArg scale_arg) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    const Tensor x = call.input("x", x_arg).of(kHalves).ranked(2, 8);
    REQUIRE(!on_310p() || x[-1] % 32 == 0, "on 310P the width of x must be a multiple of 32, not ", x[-1]);
    REQUIRE(!on_310p() || !smooth_arg, "310P would ignore smoothScales");
    const Tensor smooth = call.optional_input("smoothScales", smooth_arg).of({x.type}).shaped({x[-1]});
    const Tensor y = call.output("yOut", y_arg);
    if (y.type == ACL_INT32) lacks("int4");
    y.of({ACL_INT8}).shaped(x.shape);
    const Tensor scale =
        call.output("scaleOut", scale_arg).of({ACL_FLOAT}).shaped({x.shape.begin(), x.shape.end() - 1});
    call.runs([=, width = x[-1]] {
      Floats values = x.floats();
      const Floats factors = smooth.broadcast_to(x.shape).floats();
      for (size_t i = 0; i < factors.size(); ++i) values[i] *= factors[i];
      Floats scales(scale.count());
      for (size_t row = 0; row < scales.size(); ++row) {
        scales[row] = quantize_row(std::span(values).subspan(row * width, width));
      }
      y.store(values);
      scale.store(scales);
    });
  });
}

OPERATOR(AscendQuantV3, TensorArg x_arg, TensorArg scale_arg, TensorArg offset_arg, bool squares_scale,
         const char* round_mode, int32_t type, int32_t dim, TensorArg y_arg) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    if (type != ACL_INT8) lacks("a dstType other than INT8");
    const Rounding round = rounding_of(text_or(round_mode, ""));
    const Tensor x = call.input("x", x_arg).of(kFloats);
    REQUIRE(x.axis(dim) >= x.rank() - (on_310p() ? 1 : 2), "axis must be the last dimension",
            on_310p() ? " on 310P" : " or the one before");
    const Tensor scale = call.input("scale", scale_arg).of({x.type});
    const int64_t count = scale.count() == 1 ? 1 : x[dim];
    scale.shaped(scale.rank() == 1 ? Dims{count} : with(Dims(x.rank(), 1), dim, count));
    const Tensor offset = call.optional_input("offset", offset_arg).like(scale);
    const Tensor y = call.output("y", y_arg).of({ACL_INT8}).shaped(x.shape);
    call.runs([=] {
      const Floats scales = scale.floats();
      const Floats offsets = offset ? offset.floats() : Floats(count, 0);
      Floats values = x.transposed(dim, -1).floats();
      for (size_t row = 0; row < values.size(); row += count) {
        for (int64_t i = 0; i < count; ++i) {
          const float scaled = values[row + i] * scales[i] * (squares_scale ? scales[i] : 1);
          values[row + i] = round_to_int8(round(scaled + offsets[i]));
        }
      }
      y.transposed(dim, -1).store(values);
    });
  });
}

}  // namespace moraine::simulator
