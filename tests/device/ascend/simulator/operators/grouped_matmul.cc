#include "device/ascend/simulator/operators/call.h"
#include "device/ascend/simulator/operators/product.h"

namespace moraine::simulator {
namespace {

// Rows after the last group are left as they are.
struct GroupedMatmul {
  Tensor x, weight, bias, scale, token_scale, group_list, out;
  bool holds_counts = false;

  // The document's tables for weights in the ND format.
  void check_types() const {
    if (weight.type == ACL_INT32 || (weight.type == ACL_INT8 && is_float(x.type))) {
      lacks("int4 and anti-quantisation");
    }
    if (on_310p()) x.of({ACL_FLOAT16});
    weight.of({x.type});
    if (x.type != ACL_INT8) {
      out.of({x.of(kFloats).type});
      bias.of({x.type == ACL_FLOAT16 ? ACL_FLOAT16 : ACL_FLOAT});
      REQUIRE(!scale && !token_scale, "scale and perTokenScale must be null for floats");
      return;
    }
    if (out.type == ACL_INT8) lacks("INT8 results");
    out.of({ACL_FLOAT16, ACL_BF16, ACL_INT32});
    bias.of({ACL_INT32});
    REQUIRE(out.type == ACL_INT32 ? !scale && !token_scale : !!scale,
            "scales go with 16-bit results, and only those");
    scale.of({out.type == ACL_BF16 ? ACL_BF16 : ACL_FLOAT});
  }

  template <class T>
  static std::vector<T> biased(std::vector<T> sums, const std::vector<T>& bias) {
    for (size_t i = 0; !bias.empty() && i < sums.size(); ++i) sums[i] += bias[i % bias.size()];
    return sums;
  }

  void run(int64_t group, int64_t begin, int64_t end) const {
    const Floats rows = x.rows(begin, end).floats();
    const Tensor result = out.rows(begin, end);
    if (x.type != ACL_INT8) {
      return result.store(biased(multiply(rows, end - begin, weight.at(group)), bias.at(group).floats()));
    }
    const Ints sums = multiply_int8(rows, end - begin, weight.at(group));
    if (!scale) return result.store(biased(sums, bias.at(group).ints()));
    const Dequantization dequantize{scale.at(group), token_scale.rows(begin, end).floats(), bias.at(group)};
    result.store(dequantize(sums, out[1]));
  }

  void operator()() const {
    const Ints ends = group_ends(group_list, holds_counts, x[0]);
    for (int64_t group = 0, begin = 0; group < std::ssize(ends); begin = ends[group++]) {
      if (ends[group] > begin) run(group, begin, ends[group]);
    }
  }
};

}  // namespace

OPERATOR(GroupedMatmulV4, ListArg x, ListArg weight, ListArg bias, ListArg scale, ListArg offset,
         ListArg antiquant_scale, ListArg antiquant_offset, ListArg token_scale, TensorArg group_list,
         ListArg activation_input, ListArg activation_scale, ListArg activation_offset, int64_t split_item,
         int64_t group_type, int64_t group_list_type, int64_t activation, ListArg out, ListArg feature_out,
         ListArg scale_out) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    must_be_null({{"activationInput", activation_input},
                  {"activationQuantScale", activation_scale},
                  {"activationQuantOffset", activation_offset},
                  {"activationFeatureOut", feature_out},
                  {"dynQuantScaleOut", scale_out}});
    lacks_any(
        {{"offset", offset}, {"antiquantScale", antiquant_scale}, {"antiquantOffset", antiquant_offset}});
    if (group_type != 0) lacks("a groupType other than 0");
    if (!among(group_list_type, {0, 1})) lacks("a groupListType other than 0 and 1");
    if (activation != 0) lacks("an actType other than 0");
    REQUIRE(among(split_item, {2, 3}), "splitItem must be 2 or 3 for one output");

    GroupedMatmul matmul{.holds_counts = group_list_type == 1};
    matmul.x = call.input("x", call.only("x", x)).ranked(2).contiguous();
    matmul.weight = call.input("weight", call.only("weight", weight)).ranked(3).contiguous_or_transposed();
    const int64_t groups = matmul.weight[0];
    const int64_t m = matmul.x[0];
    const int64_t k = matmul.x[1];
    const int64_t n = matmul.weight[2];
    matmul.weight.shaped({groups, k, n});
    REQUIRE(groups <= 1024, "there are ", groups, " groups, above 1024");
    REQUIRE(k < 65536 && (n < 65536 || !matmul.weight.is_contiguous()),
            "last dimensions must be under 65536");
    REQUIRE(!on_310p() || n % 16 == 0, "on 310P n must be a multiple of 16, not ", n);
    matmul.bias = call.optional_input("bias", call.only("bias", bias)).shaped({groups, n});
    matmul.scale = call.optional_input("scale", call.only("scale", scale)).shaped({groups, n});
    matmul.token_scale = call.optional_input("perTokenScale", call.only("perTokenScale", token_scale))
                             .of({ACL_FLOAT})
                             .shaped({m});
    matmul.group_list = call.input("groupList", group_list).of({ACL_INT64}).shaped({groups});
    matmul.out = call.output("out", call.only("out", out)).shaped({m, n}).contiguous();
    matmul.check_types();
    call.runs(matmul);
  });
}

}  // namespace moraine::simulator
