#include <cmath>

#include "base/floats.h"
#include "base/vectors.h"
#include "checkpoint/whole_scales.h"
#include "device/ops/suite.h"

namespace moraine::testing {
namespace {

const MatrixFormat dynamic_int8{.element = Element::int8, .input = {InputQuantization::Kind::per_token}};

Trial product_trial(const Matrix& matrix, int num_tokens, Random& random) {
  GraphBuilder builder;
  return {builder, times(builder, builder.input(kInput, matrix.inputs), matrix), {num_tokens}, random};
}

// On a GPU, few rows stream the weights. Many go through cuBLASLt, or through tiles where the outputs are
// odd.
OP_CASE(Linear) {
  for (const auto& [name, format] : all_formats()) {
    for (const auto& [outputs, inputs, tokens] : {std::tuple(1, 1, 20),
                                                  {17, 33, 20},
                                                  {64, 128, 20},
                                                  {150, 205, 20},
                                                  {36, 1100, 18},
                                                  {131, 130, 67}}) {
      SCOPED_TRACE(::testing::Message() << name << ", " << outputs << " x " << inputs);
      Matrix matrix = random.matrix(outputs, inputs, format);
      if (format.input.rotate && format.element == Element::int4) {
        matrix.input_multipliers = random.vector(inputs);
      }
      check(product_trial(matrix, tokens, random), {inputs, narrowings(format), {13}});
    }
  }
}

OP_CASE(OperandsAreMadeByTheOpBeforeOrShared) {
  GraphBuilder builder;
  const Value x = builder.input(kInput, 140);
  const auto product = [&](Value input, const MatrixFormat& format) {
    return times(builder, input, random.matrix(12, builder.width(input), format));
  };
  const Value normed = builder.apply(op::AddNorm{random.norm(140)}, x, x);
  const Value y =
      builder.concat({product(normed, {}), product(normed, {Element::f32}), product(normed, {}), normed,
                      product(builder.apply(op::SiluMul{}, x), {Element::f16}), product(x, dynamic_int8)});
  Trial trial(builder, y, {5, 16}, random);
  std::fill_n(trial.input.begin(), 140, 0.0F);  // a row with no scale
  check(trial, {140, 1});
}

// The outputs and inputs of a head's matrix, the width of the head, and the number of tokens.
using HeadShape = std::array<int, 4>;

Trial head_trial(HeadShape shape, const MatrixFormat& format, Random& random) {
  const auto [outputs, inputs, head_dim, tokens] = shape;
  GraphBuilder builder;
  std::vector<MatrixId> heads(3);
  for (MatrixId& head : heads) head = builder.add_matrix(random.matrix(outputs, inputs, format));
  const Value y = builder.apply(op::HeadLinear{heads}, builder.input(kInput, 3 * head_dim));
  return {builder, y, {tokens}, random};
}

OP_CASE(HeadLinear) {
  for (const auto& [name, format] : all_formats()) {
    if (format.input.kind != InputQuantization::Kind::none) continue;
    for (const HeadShape shape : {HeadShape{70, 27, 33, 53}, {20, 70, 75, 19}}) {
      SCOPED_TRACE(::testing::Message() << name << ", " << shape[0] << " x " << shape[1]);
      check(head_trial(shape, format, random), {shape[1], narrowings(format), {10}});
    }
  }
}

OP_CASE(HeadLinearWithIntegerInputs) {
  for (const auto& [name, format] : all_formats()) {
    if (format.input.kind == InputQuantization::Kind::none) continue;
    for (const HeadShape shape : {HeadShape{150, 27, 33, 53}, {20, 128, 192, 19}}) {
      SCOPED_TRACE(::testing::Message() << name << ", " << shape[0] << " x " << shape[1]);
      check(head_trial(shape, format, random), {shape[1], narrowings(format), {10}});
    }
  }
}

TEST_P(Ops, IntegerSumsAreExactAtTheEndsOfTheRange) {
  constexpr int kInputs = 1000;
  for (const auto& [element, weight] :
       {std::pair(Element::int8, -128), {Element::int8, 127}, {Element::int4, -8}, {Element::int4, 7}}) {
    const MatrixFormat format{.element = element, .input = {InputQuantization::Kind::fixed}};
    const auto read = [value = static_cast<std::byte>(weight)](Range) {
      return MatrixRows{.values = std::vector(kInputs, value), .scales = {1}};
    };
    Trial trial = product_trial({"w", "", 1, kInputs, format, read}, 2, random);
    if (!can_run(trial.graph)) return;
    std::fill_n(trial.input.begin(), kInputs, -500);
    std::fill_n(trial.input.begin() + kInputs, kInputs, 500);
    EXPECT_EQ(trial.run(target()), held(Table{{-128.0F * kInputs * weight}, {127.0F * kInputs * weight}}));
  }
}

// Beyond 16,512 inputs, only a coarser unit keeps the sum within 32 bits.
OP_CASE(WholeScalesBearTheLargestSums) {
  const MatrixFormat format{.element = Element::int4,
                            .group_size = 32,
                            .scale_type = DType::i8,
                            .input = {InputQuantization::Kind::per_token}};
  for (const auto& [inputs, weight] : {std::pair(16'512, -8), {16'544, -8}, {96, 7}}) {
    SCOPED_TRACE(inputs);
    MatrixRows row{.values = std::vector(inputs, static_cast<std::byte>(weight)),
                   .scales = std::vector(format.num_groups(inputs), 127 * 0x1p-20F)};
    round_to_whole_units(row.scales);
    Trial trial = product_trial({"w", "", 1, inputs, format, [row](Range) { return row; }}, 2, random);
    std::fill_n(trial.input.begin(), inputs, -1);
    std::fill_n(trial.input.begin() + inputs, inputs, 1);
    check(trial, {inputs, narrowings(format), {}});
  }
}

// Every pair of neighbouring codes, against the weights that bring their products nearest to 16 bits.
TEST_P(Ops, IntegerSumsAreExactForEveryPairOfCodes) {
  constexpr int kInputs = 512;
  constexpr std::array<std::array<int, 2>, 4> kWeights = {
      {{127, 127}, {127, -128}, {-128, 127}, {-128, -128}}};
  const auto read = [&](Range outputs) {
    MatrixRows rows{.scales = std::vector<float>(outputs.size(), 1)};
    for (int i = outputs.begin * kInputs; i < outputs.end * kInputs; ++i) {
      rows.values.push_back(static_cast<std::byte>(kWeights[i / kInputs][i % 2]));
    }
    return rows;
  };
  const MatrixFormat format{.element = Element::int8, .input = {InputQuantization::Kind::fixed}};
  Trial trial = product_trial({"w", "", 4, kInputs, format, read}, 256, random);
  if (!can_run(trial.graph)) return;
  Table expected;
  for (int first = -128; first < 128; ++first) {
    for (int second = -128; second < 128; ++second) {
      float* pair = &trial.input[(first + 128) * kInputs + 2 * (second + 128)];
      pair[0] = first;
      pair[1] = second;
    }
    expected.emplace_back();
    for (const auto [a, b] : kWeights) expected.back().push_back(256 * first * a - 128 * b);
  }
  EXPECT_EQ(trial.run(target()), held(expected));
}

Matrix matrix_of(const std::vector<BFloat16>& weights, int inputs) {
  const auto read = [weights, inputs](Range rows) {
    return MatrixRows{.values = to_bytes(std::vector(weights.data() + rows.begin * inputs,
                                                     weights.data() + rows.end * inputs))};
  };
  return {"w", "", static_cast<int>(weights.size()) / inputs, inputs, {Element::bf16}, read};
}

// Each row of inputs is a row of the weights, which makes the largest sums that there can be.
TEST_P(Ops, Int16ProductsNeverOverflowAndBeatBfloat16) {
  constexpr int kRows = 24;
  constexpr int kInputs = 700;
  std::vector<float> x = random.floats(kRows * kInputs);
  std::fill_n(x.begin(), kInputs, -1.0F);
  for (int row = 1; row < kRows; ++row) x[row * kInputs + row * 29] *= std::pow(1.5F, row);  // up to 11,000
  const std::vector<BFloat16> weights(x.begin(), x.end());
  const Matrix stored = matrix_of(weights, kInputs);
  const Matrix as_int16 = with_int16_encoder(as_stored)({stored}, MatrixRole::encoder)[0];
  if (!can_run(product_trial(as_int16, 1, random).graph)) GTEST_SKIP() << "it has no kernel for int16";
  const auto product = [&](const Matrix& matrix, const std::vector<float>& input) {
    Trial trial = product_trial(matrix, kRows, random);
    trial.input = input;
    return trial.run(target());
  };
  const Table exact = product(stored, x);
  const Table in_bf16 = product(stored, {weights.begin(), weights.end()});
  const Table in_int16 = product(as_int16, x);

  const auto length = [&](int row) { return std::sqrt(double{exact[row][row]}); };
  double bf16_squares = 0;
  double int16_squares = 0;
  for (int i = 0; i < kRows * kRows; ++i) {
    const auto [row, column] = std::div(i, kRows);
    if (row == column) {
      EXPECT_NEAR(in_int16[row][row] / exact[row][row], 1, 1e-3) << row;
    } else {
      bf16_squares += std::pow((in_bf16[row][column] - exact[row][column]) / length(row) / length(column), 2);
      int16_squares +=
          std::pow((in_int16[row][column] - exact[row][column]) / length(row) / length(column), 2);
    }
  }
  EXPECT_GT(int16_squares, 0);
  EXPECT_LT(std::sqrt(int16_squares / bf16_squares), 0.25);
}

// One input is a million times the rest, and its weights as much smaller. Others have zeros for weights.
TEST_P(Ops, FloatsWithInt16InputsBearAnUnevenColumn) {
  constexpr int kOutputs = 70;
  constexpr int kTokens = 15;
  for (const int inputs : {577, 256, 3}) {
    std::vector<BFloat16> weights;
    for (int i = 0; const float weight : random.floats(kOutputs * inputs)) {
      weights.emplace_back(weight * (i % inputs == 2 ? 1e-6F : 1) * (i % 11 == 0 ? 0 : 1));
      ++i;
    }
    const Matrix stored = matrix_of(weights, inputs);
    Trial trial =
        product_trial(with_int16_inputs(as_stored)({stored}, MatrixRole::mlp_output)[0], kTokens, random);
    if (!can_run(trial.graph)) GTEST_SKIP() << "it has no kernel for int16";
    for (int token = 0; token < kTokens; ++token) trial.input[token * inputs + 2] *= 1e6F;
    Trial in_floats = product_trial(stored, kTokens, random);
    in_floats.input = trial.input;
    const double half_of_a_bfloat16_rounding = 0x1p-10 * std::sqrt(inputs);
    EXPECT_TRUE(is_within(half_of_a_bfloat16_rounding, trial.run(target()), in_floats.run(target())))
        << inputs;
  }
}

TEST_P(Ops, ARowOfZerosQuantizesToZeros) {
  const Matrix matrix = random.matrix(5, 9, dynamic_int8);
  Trial trial = product_trial(matrix, 1, random);
  if (!can_run(trial.graph)) return;
  std::ranges::fill(trial.input, 0);
  EXPECT_EQ(trial.run(target())[0], held(matrix.read({0, 5}).bias));
}

}  // namespace
}  // namespace moraine::testing
