#include <algorithm>
#include <cmath>

#include "device/ascend/simulator/operators/call.h"

namespace moraine::simulator {
namespace {

// All four norms. Any tensor but x and y may be absent.
struct Norm {
  Tensor x, addend, bias, gamma, beta;
  Tensor y, mean, rstd, sum;
  Dims normalized;  // the last dimensions of x
  float epsilon = 0;
  bool is_centred = false;

  // Returns the shape of mean and rstd.
  Dims check_normalized(const Dims& dims) {
    normalized = dims;
    REQUIRE(!dims.empty() && dims.size() <= x.shape.size() &&
                std::equal(dims.rbegin(), dims.rend(), x.shape.rbegin()),
            "the normalised shape ", dims, " is not how ", x.shape, " ends");
    Dims shape = x.shape;
    std::fill_n(shape.rbegin(), dims.size(), 1);
    return shape;
  }

  void check_310p_width() const {
    REQUIRE(!on_310p() || x[-1] * size_of(x.type) >= 32, "on 310P a row must have at least 32 bytes");
  }

  Floats summed() const {
    Floats values = x.floats();
    for (const Tensor* term : {&addend, &bias}) {
      const Floats added = term->broadcast_to(x.shape).floats();
      for (size_t i = 0; i < added.size(); ++i) values[i] += added[i];
    }
    return values;
  }

  void operator()() const {
    // Huawei's reference for AddRmsNorm rounds the sum, and again before gamma.
    const bool rounds_steps = addend && !is_centred;
    Floats values = summed();
    sum.store(values);
    if (rounds_steps) round_to(x.type, values);
    const int64_t width = product_of(normalized);
    const Floats scales = gamma ? gamma.floats() : Floats(width, 1);
    const Floats shifts = beta ? beta.floats() : Floats(width, 0);
    Floats means;
    Floats factors;
    for (size_t start = 0; start < values.size(); start += width) {
      const std::span row(&values[start], width);
      double total = 0;
      if (is_centred) {
        for (const float value : row) total += value;
      }
      const float centre = means.emplace_back(total / width);
      double squares = 0;
      for (const float value : row) squares += (value - centre) * (value - centre);
      const float factor = factors.emplace_back(1 / std::sqrt(static_cast<float>(squares / width) + epsilon));
      for (float& value : row) value = (value - centre) * factor;
      if (rounds_steps) round_to(x.type, row);
      for (int64_t i = 0; i < width; ++i) row[i] = row[i] * scales[i] + shifts[i];
    }
    y.store(values);
    // Where 310P has the fused norms, their statistics are not valid.
    if (addend && on_310p()) means = factors = Floats(means.size(), NAN);
    mean.store(means);
    rstd.store(factors);
  }
};

}  // namespace

OPERATOR(RmsNorm, TensorArg x, TensorArg gamma, double epsilon, TensorArg y, TensorArg rstd) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    Norm norm{.x = call.input("x", x).of(kFloats), .epsilon = static_cast<float>(epsilon)};
    norm.gamma = call.input("gamma", gamma).of({norm.x.type, on_310p() ? norm.x.type : ACL_FLOAT});
    const Dims statistics = norm.check_normalized(norm.gamma.shape);
    norm.check_310p_width();
    norm.y = call.output("yOut", y).like(norm.x);
    norm.rstd = call.output("rstdOut", rstd).of({ACL_FLOAT});
    // The document fixes only its leading dimensions.
    if (norm.rstd.shape != Dims(statistics.begin(), statistics.end() - norm.gamma.rank())) {
      norm.rstd.shaped(statistics);
    }
    REQUIRE(epsilon >= 0, "epsilon must not be negative");
    call.runs(norm);
  });
}

OPERATOR(AddRmsNorm, TensorArg x1, TensorArg x2, TensorArg gamma, double epsilon, TensorArg y, TensorArg rstd,
         TensorArg sum) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    Norm norm{.x = call.input("x1", x1).of(rstd ? kFloats : kHalves), .epsilon = static_cast<float>(epsilon)};
    norm.addend = call.input("x2", x2).like(norm.x);
    norm.gamma = call.input("gamma", gamma).of({norm.x.type});
    norm.y = call.output("yOut", y).like(norm.x);
    if (rstd) {
      norm.rstd =
          call.output("rstdOut", rstd).of({ACL_FLOAT}).shaped(norm.check_normalized(norm.gamma.shape));
      norm.sum = call.output("xOut", sum).like(norm.x);
    } else {
      norm.normalized = norm.gamma.shaped({1, norm.x[-1]}).shape;
      norm.sum = call.optional_output("xOut", sum).like(norm.x);
    }
    REQUIRE(epsilon >= 0, "epsilon must not be negative");
    call.runs(norm);
  });
}

OPERATOR(LayerNorm, TensorArg x, IntsArg shape, TensorArg weight, TensorArg bias, double epsilon,
         TensorArg out, TensorArg mean, TensorArg rstd) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    not_on_310p();
    Norm norm{
        .x = call.input("input", x).of(kFloats), .epsilon = static_cast<float>(epsilon), .is_centred = true};
    const Dims statistics = norm.check_normalized(call.ints("normalizedShape", shape));
    norm.gamma = call.optional_input("weight", weight).of({norm.x.type, ACL_FLOAT}).shaped(norm.normalized);
    norm.beta = call.optional_input("bias", bias).of({norm.x.type, ACL_FLOAT}).shaped(norm.normalized);
    if (norm.gamma) norm.beta.of({norm.gamma.type});
    norm.y = call.output("out", out).like(norm.x);
    norm.mean = call.optional_output("meanOut", mean).of({norm.x.type}).shaped(statistics);
    norm.rstd = call.optional_output("rstdOut", rstd).of({norm.x.type}).shaped(statistics);
    call.runs(norm);
  });
}

OPERATOR(AddLayerNorm, TensorArg x1, TensorArg x2, TensorArg gamma, TensorArg beta, TensorArg bias,
         double epsilon, bool writes_sum, TensorArg y, TensorArg mean, TensorArg rstd, TensorArg sum) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    Norm norm{.x = call.input("x1", x1).of(kFloats).not_empty(), .epsilon = 1e-5F, .is_centred = true};
    norm.addend = call.input("x2", x2).of(kFloats).shaped(norm.x.shape);
    // One of the two may be fp32, except on 310P, and everything else then is.
    if (on_310p() || (norm.x.type != ACL_FLOAT && norm.addend.type != ACL_FLOAT)) norm.addend.like(norm.x);
    const aclDataType type = norm.x.type == norm.addend.type ? norm.x.type : ACL_FLOAT;
    norm.gamma = call.input("gamma", gamma).of({type, on_310p() ? type : ACL_FLOAT});
    norm.beta = call.input("beta", beta).like(norm.gamma);
    norm.bias = call.optional_input("bias", bias).of({type});
    if (norm.bias.shape != norm.x.shape) norm.bias.shaped(norm.gamma.shape);
    const Dims statistics = norm.check_normalized(norm.gamma.shape);
    norm.check_310p_width();
    REQUIRE(static_cast<float>(epsilon) == norm.epsilon, "epsilon must be 1e-5");
    norm.y = call.output("yOut", y).of({type}).shaped(norm.x.shape);
    norm.mean = call.output("meanOut", mean).of({ACL_FLOAT}).shaped(statistics);
    norm.rstd = call.output("rstdOut", rstd).like(norm.mean);
    const Tensor x_out = call.output("xOut", sum).like(norm.y);
    if (writes_sum) norm.sum = x_out;
    call.runs(norm);
  });
}

}  // namespace moraine::simulator
