#include "device/ascend/simulator/operators/call.h"
#include "device/ascend/simulator/operators/product.h"

namespace moraine::simulator {
namespace {

enum CubeMathType : int8_t { keep_dtype, allow_fp32_down_precision, use_fp16, use_hf32, use_fp32_add };

// out = beta * addend + alpha * (a @ b), over any leading dimensions.
struct Matmul {
  Tensor a, b, out, addend;
  Precision precision = Precision::kept;
  float alpha = 1;
  float beta = 0;

  // Checks the three, and broadcasts their leading dimensions.
  Matmul(const Tensor& left, const Tensor& right, const Tensor& result, int8_t math) : out(result) {
    left.of(kFloats);
    right.of(kFloats);
    REQUIRE(left.type == right.type || (left.type != ACL_BF16 && right.type != ACL_BF16), left.type, " and ",
            right.type, " cannot be multiplied");
    out.of({left.type == right.type ? left.type : ACL_FLOAT});
    REQUIRE(left[-1] == right[-2], "the shapes ", left.shape, " and ", right.shape, " cannot be multiplied");
    Dims shape = broadcast(with(left.shape, -1, 1), with(right.shape, -2, 1));
    out.shaped(shape);
    a = left.broadcast_to(with(shape, -1, left[-1]));
    b = right.broadcast_to(with(shape, -2, left[-1]));
    choose_precision(math);
  }

  void choose_precision(int8_t math) {
    const bool is_fp32 = out.type == ACL_FLOAT;
    REQUIRE(math >= keep_dtype && math <= use_fp32_add, "cubeMathType must be 0 to 4");
    REQUIRE(!on_310p() || (math != use_hf32 && !(is_fp32 && among<int>(math, {keep_dtype, use_fp32_add}))),
            "310P cannot multiply in FLOAT32 or HFLOAT32, as cubeMathType ", math, " asks");
    if (!is_fp32 || math == keep_dtype || math == use_fp32_add) return;
    precision = math == use_fp16 || on_310p() ? Precision::fp16 : Precision::hf32;
  }

  // Matmul and Addmm refuse these, where BatchMatMul ignores them.
  void check_math_fits_type(int8_t math) const {
    REQUIRE((math != use_fp16 || out.type != ACL_BF16) && (math != use_hf32 || out.type == ACL_FLOAT),
            "cubeMathType ", math, " does not go with ", out.type);
  }

  void run(const Tensor& left, const Tensor& right, const Tensor& result) const {
    if (result.rank() > 2) {
      for (int64_t i = 0; i < result[0]; ++i) run(left.at(i), right.at(i), result.at(i));
      return;
    }
    Floats values = multiply(left.floats(), left[0], right, precision);
    if (addend) {
      const Floats added = beta == 0 ? Floats(values.size()) : addend.floats();
      for (size_t i = 0; i < values.size(); ++i) values[i] = beta * added[i] + alpha * values[i];
    }
    result.store(values);
  }

  void operator()() const { run(a, b, out); }
};

}  // namespace

OPERATOR(Matmul, TensorArg self, TensorArg mat2, TensorArg out, int8_t math) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    const Tensor a = call.input("self", self).ranked(1, 6);
    const Tensor b = call.input("mat2", mat2).ranked(1, 6);
    if (a.rank() == 1 || b.rank() == 1) lacks("products with vectors");
    const Matmul matmul(a, b, call.output("out", out), math);
    matmul.check_math_fits_type(math);
    call.runs(matmul);
  });
}

OPERATOR(BatchMatMul, TensorArg self, TensorArg mat2, TensorArg out, int8_t math) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    REQUIRE(math != use_fp32_add, "cubeMathType must be 0 to 3");
    call.runs(Matmul(call.input("self", self).ranked(3), call.input("mat2", mat2).ranked(3),
                     call.output("out", out), math));
  });
}

OPERATOR(Addmm, TensorArg self, TensorArg mat1, TensorArg mat2, ScalarArg beta, ScalarArg alpha,
         TensorArg out, int8_t math) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    if (math == use_fp32_add) lacks("cubeMathType 4");
    Matmul matmul(call.input("mat1", mat1).ranked(2), call.input("mat2", mat2).ranked(2),
                  call.output("out", out), math);
    matmul.check_math_fits_type(math);
    const aclDataType type = matmul.out.type;
    matmul.addend = call.input("self", self)
                        .of(type == ACL_FLOAT ? kFloats : Types{type})
                        .ranked(1, 2)
                        .broadcast_to(matmul.out.shape);
    matmul.beta = call.scalar("beta", beta).value;
    matmul.alpha = call.scalar("alpha", alpha).value;
    REQUIRE(beta->type != ACL_BF16 && alpha->type != ACL_BF16, "beta and alpha must not be BFLOAT16");
    call.runs(matmul);
  });
}

}  // namespace moraine::simulator
