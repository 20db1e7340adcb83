#include "device/ascend/simulator/operators/call.h"

namespace moraine::simulator {
namespace {

// The document's formula for what one token needs of a core's unified buffer.
int64_t buffer_needed(aclDataType type, int64_t heads, int64_t width) {
  const bool is_cast = type == ACL_BF16;
  const int64_t working_size = is_cast ? 4 : size_of(type);
  return width * (5 * heads * working_size + 4 * size_of(type) + (is_cast ? 8 : 0));
}

void rotate(const Tensor& x, const Floats& cos, const Floats& sin) {
  const int64_t width = x[-1];
  const int64_t half = width / 2;
  Floats values = x.floats();
  for (size_t start = 0; start < values.size(); start += width) {
    float* head = &values[start];
    const size_t angles = start / (x[-2] * width) * width;
    for (int64_t i = 0; i < half; ++i) {
      const float low = head[i];
      const float high = head[half + i];
      head[i] = low * cos[angles + i] - high * sin[angles + i];
      head[half + i] = high * cos[angles + half + i] + low * sin[angles + half + i];
    }
  }
  x.store(values);
}

}  // namespace

OPERATOR(ApplyRotaryPosEmb, TensorArg query_arg, TensorArg key_arg, TensorArg cos_arg, TensorArg sin_arg,
         int64_t layout) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    REQUIRE(among(layout, {1, 4}), "layout must be 1 (BSND) or 4 (TND)");
    const Tensor query =
        call.output("queryRef", query_arg).of(kFloats).ranked(layout == 1 ? 4 : 3).not_empty();
    REQUIRE(among(query[-1], {64, 128}), "heads must be 64 or 128 wide, not ", query[-1]);
    const Tensor key = call.output("keyRef", key_arg).of({query.type}).not_empty();
    key.shaped(with(query.shape, -2, key[-2]));
    const Tensor cos = call.input("cos", cos_arg).of({query.type}).shaped(with(query.shape, -2, 1));
    const Tensor sin = call.input("sin", sin_arg).like(cos);
    const int64_t heads = query[-2] + key[-2];
    REQUIRE(buffer_needed(query.type, heads, query[-1]) <= (on_310p() ? 256 : 192) << 10, "a token's ", heads,
            " heads do not fit the unified buffer");
    call.runs([=] {
      const Floats cosines = cos.floats();
      const Floats sines = sin.floats();
      rotate(query, cosines, sines);
      rotate(key, cosines, sines);
    });
  });
}

}  // namespace moraine::simulator
