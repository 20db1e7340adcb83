#include "device/ascend/simulator/operators/call.h"
#include "device/ascend/simulator/operators/product.h"

namespace moraine::simulator {
namespace {

Tensor int8_matrix(Call& call, const char* name, TensorArg handle, bool is_transposed) {
  const Tensor matrix = call.input(name, handle).ranked(2, 6);
  if (matrix.type == ACL_INT32) lacks("int4");
  if (matrix.rank() > 2) lacks("batches of int8 products");
  matrix.of({ACL_INT8}).contiguous_or_transposed();
  const int64_t inner = matrix[matrix.is_contiguous() ? 1 : 0];
  REQUIRE(inner <= 65535, "the last dimension of ", name, " is ", inner, ", above 65535");
  return is_transposed ? matrix.transposed(0, 1) : matrix;
}

// The document's table of types.
void check_quant_matmul_types(const Tensor& scale, const Tensor& token_scale, const Tensor& bias,
                              const Tensor& out) {
  if (among(out.type, {ACL_INT8, ACL_INT32})) lacks("integer results of this operator");
  REQUIRE(!token_scale || !on_310p(),
          "on 310P pertokenScale needs x2 in the NZ format, which the stand-in lacks");
  if (out.of(kHalves).type == ACL_BF16) {
    scale.of({ACL_FLOAT, ACL_BF16});
    bias.of({ACL_INT32, ACL_BF16, ACL_FLOAT});
  } else if (token_scale) {
    scale.of({ACL_FLOAT});
    bias.of({ACL_INT32, ACL_FLOAT16, ACL_FLOAT});
  } else {
    scale.of({ACL_UINT64, ACL_INT64});
    bias.of({ACL_INT32});
  }
}

// 310P's product that quantises its input first, with or without groups.
struct QuantizingProduct {
  Tensor x, weight, weight_scale, group_list, x_scale, smooth, out;

  void check(Call& call, TensorArg x_scale_arg, TensorArg smooth_arg, const char* mode_arg,
             bool is_transposed) {
    REQUIRE(on_310p(), "the operator does not support ", soc_name());
    REQUIRE(is_transposed, "transposeWeight must be true");
    x.of({ACL_FLOAT16}).ranked(2).not_empty();
    weight.of({ACL_INT8}).not_empty().shaped(with(weight.shape, -1, x[1]));
    REQUIRE(weight[-1] % 16 == 0 && weight[-2] % 16 == 0, "n and k must be multiples of 16, not ",
            weight.shape);
    weight_scale.of({ACL_FLOAT, ACL_INT64}).shaped({weight.shape.begin(), weight.shape.end() - 1});
    out.of({ACL_FLOAT16}).shaped({x[0], weight[-2]});

    const std::string mode = text_or(mode_arg, "");
    const bool is_folded = weight_scale.type == ACL_INT64;
    REQUIRE(mode == "pertoken" || mode == "pertensor", "xQuantMode must be pertoken or pertensor");
    REQUIRE(x_scale_arg || mode == "pertoken", "without xScale, xQuantMode must be pertoken");
    REQUIRE(!is_folded || mode == "pertensor", "with an INT64 weightScale, xQuantMode must be pertensor");
    x_scale = call.optional_input("xScale", x_scale_arg)
                  .of({is_folded ? ACL_FLOAT16 : ACL_FLOAT})
                  .shaped({mode == "pertoken" ? x[0] : 1});
    smooth = call.optional_input("smoothScale", smooth_arg).of({ACL_FLOAT16}).shaped({x[1]});
  }

  void run(int64_t begin, int64_t end, const Tensor& matrix, const Tensor& scale) const {
    const int64_t width = x[1];
    Floats values = x.rows(begin, end).floats();
    const Floats factors = smooth.broadcast_to({end - begin, width}).floats();
    for (size_t i = 0; i < factors.size(); ++i) values[i] *= factors[i];
    Floats scales = x_scale.broadcast_to({x[0]}).rows(begin, end).floats();
    for (int64_t i = 0; i < end - begin; ++i) {
      const std::span row(&values[i * width], width);
      if (!x_scale) {
        scales.push_back(quantize_row(row));
        continue;
      }
      for (float& value : row) value = round_to_int8(value / scales[i]);
    }
    // An INT64 scale has that of x in it.
    const Dequantization dequantize{scale, scale.type == ACL_INT64 ? Floats{} : scales};
    out.rows(begin, end)
        .store(dequantize(multiply_int8(values, end - begin, matrix.transposed(0, 1)), out[1]));
  }

  void operator()() const {
    if (!group_list) return run(0, x[0], weight, weight_scale);
    int64_t begin = 0;
    int64_t group = 0;
    for (const int64_t end : group_ends(group_list, false, x[0])) {
      if (end > begin) run(begin, end, weight.at(group), weight_scale.at(group));
      begin = end;
      ++group;
    }
  }
};

}  // namespace

OPERATOR(QuantMatmulV4, TensorArg x1, TensorArg x2, TensorArg scale_arg, TensorArg offset,
         TensorArg token_scale_arg, TensorArg bias_arg, bool transposes_x1, bool transposes_x2,
         TensorArg out_arg) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    const Tensor a = int8_matrix(call, "x1", x1, transposes_x1);
    const Tensor b = int8_matrix(call, "x2", x2, transposes_x2);
    REQUIRE(a[1] == b[0], "x1 has k = ", a[1], " and x2 has k = ", b[0]);
    const Tensor scale = call.input("scale", scale_arg).contiguous();
    scale.shaped({scale.count() == 1 ? 1 : b[1]});
    const Tensor token_scale =
        call.optional_input("pertokenScale", token_scale_arg).of({ACL_FLOAT}).shaped({a[0]}).contiguous();
    const Tensor bias = call.optional_input("bias", bias_arg).shaped({b[1]}).contiguous();
    const Tensor out = call.output("out", out_arg).shaped({a[0], b[1]});
    check_quant_matmul_types(scale, token_scale, bias, out);
    must_be_null({{"offset", offset}});
    call.add_workspace(out.count() * size_of(ACL_INT32));
    call.runs([=] {
      const Dequantization dequantize{scale, token_scale.floats(), bias, true};
      out.store(dequantize(multiply_int8(a.floats(), a[0], b), b[1]));
    });
  });
}

OPERATOR(QuantMatmulDequant, TensorArg x, TensorArg weight, TensorArg weight_scale, TensorArg bias,
         TensorArg x_scale, TensorArg x_offset, TensorArg smooth, const char* mode, bool is_transposed,
         TensorArg out) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    must_be_null({{"bias", bias}, {"xOffset", x_offset}});
    QuantizingProduct product{.x = call.input("x", x),
                              .weight = call.input("weight", weight).ranked(2),
                              .weight_scale = call.input("weightScale", weight_scale),
                              .out = call.output("out", out)};
    product.check(call, x_scale, smooth, mode, is_transposed);
    call.runs(product);
  });
}

OPERATOR(QuantGroupedMatmulDequant, TensorArg x, TensorArg weight, TensorArg weight_scale,
         TensorArg group_list, TensorArg bias, TensorArg x_scale, TensorArg x_offset, TensorArg smooth,
         const char* mode, bool is_transposed, TensorArg out) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    must_be_null({{"bias", bias}, {"xOffset", x_offset}});
    QuantizingProduct product{.x = call.input("x", x),
                              .weight = call.input("weight", weight).ranked(3),
                              .weight_scale = call.input("weightScale", weight_scale),
                              .out = call.output("out", out).contiguous()};
    product.group_list = call.input("groupList", group_list).of({ACL_INT64}).shaped({product.weight[0]});
    product.check(call, x_scale, smooth, mode, is_transposed);
    call.runs(product);
  });
}

}  // namespace moraine::simulator
