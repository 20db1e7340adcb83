#include <cmath>
#include <numbers>

#include "device/ascend/simulator/operators/call.h"

namespace moraine::simulator {
namespace {

constexpr Types kArithmetic = {ACL_FLOAT, ACL_FLOAT16, ACL_BF16,  ACL_INT8, ACL_UINT8,
                               ACL_INT16, ACL_INT32,   ACL_INT64, ACL_BOOL};

bool is_whole(const AclScalar& scalar) { return !is_float(scalar.type) && scalar.type != ACL_DOUBLE; }

// CANN's rule, for two types of which one is a float.
aclDataType promoted(aclDataType a, aclDataType b) {
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  return a == b ? a : ACL_FLOAT;
}

template <class T>
std::vector<T> combined(std::vector<T> a, const std::vector<T>& b, const auto& function) {
  for (size_t i = 0; i < a.size(); ++i) a[i] = function(a[i], b[i]);
  return a;
}

// Returns whether it computes in floats.
bool prepare_binary(Call& call, TensorArg self, TensorArg other, TensorArg out, const auto& function) {
  call.set_elementwise();
  const Tensor a = call.input("self", self).of(kArithmetic);
  const Tensor b = call.input("other", other).of(kArithmetic);
  const bool in_floats = is_float(a.type) || is_float(b.type);
  const Dims shape = broadcast(a.shape, b.shape);
  const Tensor y = call.output("out", out).of(in_floats ? kFloats : kArithmetic).shaped(shape);
  call.runs([=, a = a.broadcast_to(shape), b = b.broadcast_to(shape)] {
    if (!in_floats) return y.store(combined(a.ints(), b.ints(), function));
    Floats values = combined(a.floats(), b.floats(), function);
    if (promoted(a.type, b.type) != y.type) round_to(promoted(a.type, b.type), values);
    y.store(values);
  });
  return in_floats;
}

float gelu_erf(float x) { return 0.5F * x * (1 + std::erf(x / std::numbers::sqrt2_v<float>)); }

float gelu_tanh(float x) {
  const float factor = std::sqrt(2 / std::numbers::pi_v<float>);
  return 0.5F * x * (1 + std::tanh(factor * (x + 0.044715F * x * x * x)));
}

}  // namespace

OPERATOR(InplaceCopy, TensorArg self, TensorArg source) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    call.set_elementwise();
    const Tensor to = call.output("selfRef", self);
    const Tensor from = call.input("src", source).broadcast_to(to.shape);
    call.runs([=] { copy(from, to); });
  });
}

OPERATOR(Cast, TensorArg self, aclDataType type, TensorArg out) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    call.set_elementwise();
    const Tensor from = call.input("self", self);
    const Tensor to = call.output("out", out).of({type}).shaped(from.shape);
    if (from.type == ACL_BOOL) from.contiguous();
    call.runs([=] { copy(from, to); });
  });
}

OPERATOR(Add, TensorArg self, TensorArg other, ScalarArg alpha_arg, TensorArg out) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    not_on_310p();
    const AclScalar alpha = call.scalar("alpha", alpha_arg);
    const auto add = [alpha]<class T>(T a, T b) { return a + static_cast<T>(alpha.value) * b; };
    const bool in_floats = prepare_binary(call, self, other, out, add);
    REQUIRE(in_floats || is_whole(alpha), "alpha must be an integer, as self and other are");
  });
}

OPERATOR(Mul, TensorArg self, TensorArg other, TensorArg out) {
  return prepare(__func__, workspace_size, executor,
                 [&](Call& call) { prepare_binary(call, self, other, out, std::multiplies()); });
}

OPERATOR(Muls, TensorArg self, ScalarArg other, TensorArg out) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    call.set_elementwise();
    const AclScalar factor = call.scalar("other", other);
    const Tensor x = call.input("self", self).of(is_whole(factor) ? kArithmetic : kFloats);
    const Tensor y = call.output("out", out).like(x);
    // In fp32 for integers too, of which the document warns.
    call.runs([=] {
      Floats values = x.floats();
      for (float& value : values) value *= static_cast<float>(factor.value);
      y.store(values);
    });
  });
}

OPERATOR(GeluV2, TensorArg x_arg, int64_t approximate, TensorArg y_arg) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    call.set_elementwise();
    const Tensor x = call.input("x", x_arg).of(kFloats);
    const Tensor y = call.output("y", y_arg).like(x);
    REQUIRE(among(approximate, {0, 1}), "approximate must be 0 or 1");
    call.runs([x, y, gelu = approximate == 1 ? gelu_tanh : gelu_erf] {
      Floats values = x.floats();
      for (float& value : values) value = gelu(value);
      y.store(values);
    });
  });
}

OPERATOR(SwiGlu, TensorArg x_arg, int64_t dim, TensorArg out) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    const Tensor x = call.input("x", x_arg).of(kFloats).contiguous();
    REQUIRE(x[dim] % 2 == 0, "x must have an even size in dimension ", dim, ", not the shape ", x.shape);
    const Tensor y = call.output("out", out).of({x.type}).shaped(with(x.shape, dim, x[dim] / 2)).contiguous();
    const int64_t half = product_of({y.shape.begin() + y.axis(dim), y.shape.end()});
    if (on_310p()) x.not_empty();
    REQUIRE(!on_310p() || half * size_of(x.type) % 64 == 0,
            "on 310P each half of x must be a multiple of 64 bytes");
    call.runs([=] {
      const Floats in = x.floats();
      Floats values(y.count());
      for (size_t row = 0; row < values.size(); row += half) {
        const float* gate = &in[2 * row];
        for (int64_t i = 0; i < half; ++i) {
          values[row + i] = gate[i] / (1 + std::exp(-gate[i])) * gate[half + i];
        }
      }
      y.store(values);
    });
  });
}

}  // namespace moraine::simulator
